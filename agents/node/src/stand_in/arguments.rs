//! The scheduler's commands that a guest may run, and where their own options end.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use topcluster_model::SchedulerKind;

/// The first of each list submits jobs.
pub(crate) const HOST_COMMANDS: [(SchedulerKind, &[&str]); 2] = [
    (
        SchedulerKind::Slurm,
        &["sbatch", "srun", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sstat"],
    ),
    (
        SchedulerKind::Pbs,
        &[
            "qsub", "pbsdsh", "qstat", "qdel", "qalter", "qhold", "qrls", "qselect", "qsig",
            "pbsnodes",
        ],
    ),
];

/// The options of a command that never take the next word as their value.
struct Flags {
    short: &'static [u8],
    /// These may have a value in the same word.
    short_with_value: &'static [u8],
    long: &'static str,
}

const SRUN: Flags = Flags {
    short: b"EHOQVXZhlsuv",
    short_with_value: b"IKk",
    long: "bcast compress contiguous debugger-test disable-status exact exclusive external-launcher \
        help hold immediate interactive kill-on-bad-exit label multi-prog nice no-allocate no-kill \
        oom-kill-step overcommit overlap oversubscribe preserve-env propagate pty quiet \
        quit-on-interrupt reboot resv-ports send-libs spread-job stepmgr test-only unbuffered usage \
        use-min-nodes verbose version whole x11",
};
const SBATCH: Flags = Flags {
    short: b"HOQVWhsv",
    short_with_value: b"k",
    long: "contiguous exclusive get-user-env help hold ignore-pbs nice no-kill no-requeue \
        oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue resv-ports \
        spread-job stepmgr test-only usage use-min-nodes verbose version wait",
};
const QSUB: Flags = Flags { short: b"GIVXfhz", short_with_value: b"", long: "version" };
const PBSDSH: Flags = Flags { short: b"osv", short_with_value: b"", long: "version" };

/// The index of the script or the program among a command's words, which begin with its name.
pub(crate) fn operand(words: &[OsString]) -> Option<usize> {
    let flags = match words.first()?.to_str()? {
        "srun" => SRUN,
        "sbatch" => SBATCH,
        "qsub" => QSUB,
        "pbsdsh" => PBSDSH,
        _ => return None,
    };
    let mut index = 1;
    loop {
        let takes_next = match words.get(index)?.as_bytes() {
            b"--" => return Some(index + 1).filter(|next| *next < words.len()),
            // As with getopt, the start of a name stands for the name.
            [b'-', b'-', name @ ..] => {
                !name.contains(&b'=')
                    && !flags.long.split(' ').any(|it| it.as_bytes().starts_with(name))
            }
            [b'-', letters @ ..] if !letters.is_empty() => {
                let valued = letters.iter().position(|letter| !flags.short.contains(letter));
                valued.is_some_and(|at| {
                    at + 1 == letters.len() && !flags.short_with_value.contains(&letters[at])
                })
            }
            _ => return Some(index),
        };
        index += 1 + usize::from(takes_next);
    }
}

/// The index of the word that has the command of `sbatch --wrap`, and where in it that begins.
pub(crate) fn wrapped_command(words: &[OsString]) -> Option<(usize, usize)> {
    let options = words[..operand(words).unwrap_or(words.len())].iter().enumerate();
    options.rev().find_map(|(index, word)| match word.as_bytes() {
        b"--wrap" if index + 1 < words.len() => Some((index + 1, 0)),
        word => word.starts_with(b"--wrap=").then_some((index, "--wrap=".len())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_not_taken_for_the_program() {
        for (line, expected) in [
            ("srun hostname -s", Some("hostname")),
            ("srun -n 2 -N2 -lu --mpi pmi2 --cpus-per-task=1 ./a", Some("./a")),
            ("srun -ln 2 -K1 -K --lab --exclusive --exclude n1 a", Some("a")),
            ("srun --pty -- -odd", Some("-odd")),
            ("sbatch -W --parsable -d afterok:1 job.sh -x", Some("job.sh")),
            ("sbatch --wrap hostname", None),
            ("qsub -V -l select=2 -h job.sh", Some("job.sh")),
            ("pbsdsh -v -n 1 -- hostname", Some("hostname")),
            ("srun -n", None),
            ("squeue me", None),
        ] {
            let words = Vec::from_iter(line.split(' ').map(OsString::from));
            assert_eq!(operand(&words).and_then(|index| words[index].to_str()), expected, "{line}");
        }
    }
}
