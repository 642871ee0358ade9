//! What a running script sees: its directory, variables, limits, files and signals.

use super::case::{CASE, Case, Works};

/// Notes who gets SIGUSR1: the script, or its child.
const LISTENER: &str = r#"
    (trap 'echo child >>got' USR1; touch child; until [ -e over ]; do sleep 0.2 & wait $!; done) &
    trap 'echo script >>heard' USR1
    until [ -e child ]; do sleep 0.2; done; touch ready
    until [ -e over ]; do sleep 0.2 & wait $!; done 2>/dev/null; wait; exec >out"#;
/// Takes longer over SIGTERM than it would be given without the site's `KillWait`.
const SLOW_TO_LEAVE: &str =
    "trap 'sleep 4; echo saved >>state; exit 0' TERM; sleep 600 & touch ready; wait";
/// The images have no MPI and may have an older libc, so the host's launcher goes along with its
/// libraries and their loader.
const BRING_MPIEXEC: &str = r#"mpi=$PWD.d; mkdir $mpi/lib
    for name in mpiexec.hydra hydra_pmi_proxy; do
        cp /usr/bin/$name $(ldd /usr/bin/$name | grep -o '/[^ ]*') $mpi/lib
        loader="$mpi/lib/ld-linux-x86-64.so.2 --library-path $mpi/lib --argv0 $mpi/$name"
        printf '#!/bin/sh\nexec %s "$@"\n' "$loader $mpi/lib/$name" >$mpi/$name
        chmod +x $mpi/$name
    done"#;
const RANKS: &str = "timeout 300 $PWD.d/mpiexec.hydra echo rank";

pub(super) const CASES: &[Case] = &[
    Case {
        name: "submitter",
        is_short: true,
        before: r"mkdir $'caf\xe9'; cd $'caf\xe9'; umask 077; ulimit -Ss unlimited -Sn 777
            export SLURM_MPI_TYPE=none OWN=$'\xff=x'",
        options: "--mem=400 -o %x.%4a.%%.%u.out",
        script: "set -u; pwd; umask; ulimit -Ss -Sn; echo $OWN $SLURM_MEM_PER_NODE; exit 3",
        shows: &["DIRECTORY/cafM-i", "0077", "unlimited", "777", "M-^?=x 400", "ended failed 3"],
        ..CASE
    },
    Case {
        name: "signal-batch",
        is_short: true,
        options: "-o /dev/null",
        script: LISTENER,
        meanwhile: "scancel -b -s USR1 $id; until [ -e heard ]; do sleep 0.1; done; touch over",
        shows: &["heard:1:script"],
        ..CASE
    },
    Case {
        name: "signal-full",
        options: "-N2 -o /dev/null",
        script: LISTENER,
        meanwhile: "scancel -f -s USR1 $id
            until [ -e heard ] && [ -e got ]; do sleep 0.1; done; touch over",
        shows: &["heard:1:script", "got:1:child", "COMPLETED"],
        ..CASE
    },
    Case {
        name: "signal-steps",
        options: "-N2 -o /dev/null",
        script: LISTENER,
        meanwhile: "scancel -s USR1 $id; sleep 3; touch over",
        ..CASE
    },
    Case {
        name: "signal-of-a-step",
        // The signal may reach `sleep` first, which must not end the shell.
        script: r#"srun bash -c 'trap "echo heard; exit 0" USR1; touch ready
            while :; do sleep 600 & wait; done'"#,
        meanwhile: "sleep 3; scancel -s USR1 $id",
        shows: &["heard", "ended completed"],
        ..CASE
    },
    Case {
        name: "signal-fatal",
        script: "kill -USR2 $$",
        shows: &["ExitCode=0:12", "ended failed 140"],
        ..CASE
    },
    Case {
        name: "signal-term",
        script: "trap 'echo saved; sleep 2; exit 0' TERM; sleep 600 & touch ready; wait",
        meanwhile: "scancel -b -s TERM $id",
        shows: &["saved", "ended completed"],
        ..CASE
    },
    Case {
        name: "signal-warning",
        options: "-t 2 --signal=B:USR1@70",
        script: "trap 'echo warned; exit 0' USR1; sleep 600 & wait",
        shows: &["warned", "ended completed"],
        ..CASE
    },
    Case {
        name: "signal-warning-of-steps",
        options: "-t 2 --signal=USR1@70",
        script: r#"srun bash -c 'trap "echo warned; exit 0" USR1; while :; do sleep 600 & wait; done' 2>/dev/null"#,
        shows: &["warned", "ended completed"],
        ..CASE
    },
    Case {
        name: "end-scancel",
        script: SLOW_TO_LEAVE,
        meanwhile: "scancel $id",
        shows: &["state:1:saved", "ended cancelled"],
        ..CASE
    },
    Case {
        name: "end-of-a-step",
        // In a registered guest the task's child is signalled too, and may die first.
        script: r#"srun bash -c "trap 'sleep 6; echo saved >>state; exit 0' TERM; touch ready; while :; do sleep 600 & wait; done" 2>/dev/null"#,
        meanwhile: "scancel $id",
        shows: &["state:1:saved", "ended cancelled"],
        ..CASE
    },
    Case {
        name: "end-cancel",
        script: SLOW_TO_LEAVE,
        meanwhile: "cancel",
        shows: &["state:1:saved", "ended cancelled"],
        ..CASE
    },
    Case {
        name: "end-time-limit",
        options: "-t 1",
        script: SLOW_TO_LEAVE,
        shows: &["state:1:saved", "JobState=TIMEOUT", "DUE TO TIME LIMIT"],
        ..CASE
    },
    Case { name: "variables-default", ..CASE },
    Case {
        name: "variables-end-time",
        options: "-t 5",
        script: "echo in time $((${SLURM_JOB_END_TIME-0} <= $(date +%s) + 300))",
        shows: &["in time 1"],
        ..CASE
    },
    Case {
        name: "export-none",
        before: "export OWN=1 SLURM_MPI_TYPE=none",
        options: "--export=NONE",
        script: "echo ${OWN-unset} $PATH $HOME $LOGNAME $MAIL",
        shows: &["unset /", "/var/mail/alice", "SLURM_EXPORT_ENV=NONE", "SLURM_MPI_TYPE=none"],
        ..CASE
    },
    Case {
        name: "export-list",
        before: "export A=1 B=2",
        options: "--export=A,C=3 --open-mode=append",
        script: "echo $A ${B-unset} $C $PATH",
        shows: &["1 unset 3 /", "SLURM_EXPORT_ENV=A,C=3"],
        ..CASE
    },
    Case {
        name: "export-all-and-more",
        before: "export A=1 PATH=$PATH:/own TMPDIR=$PWD/new",
        options: r#"--export="ALL,C=3,'L=a,b'""#,
        script: "echo $A $C $MAIL ${PATH##*:} $L $TMPDIR",
        shows: &["1 3 /var/mail/alice /own a,b DIRECTORY/new", "file new d 700"],
        ..CASE
    },
    Case {
        name: "limits-chosen",
        before: "ulimit -Ss 4096 -Sn 777",
        options: "--propagate=STACK",
        script: "ulimit -Ss; ulimit -Sn; ulimit -Hl",
        shows: &["4096"],
        ..CASE
    },
    Case {
        name: "limits-of-steps",
        before: "umask 077; ulimit -Ss 4096",
        options: "-N1 -n2",
        script: "srun sh -c 'echo $(umask) $(ulimit -s)'",
        shows: &["2:0077 4096"],
        ..CASE
    },
    Case {
        name: "files-patterns",
        options: "-J a -o %x-%j-%A-%3t-%s-%b-%r-%S-%3q.out -e none",
        script: "echo out; echo lost >&2; name=$(echo a-*); mv $name ${name//-[0-9]*-[0-9]*-000/}",
        shows: &["file a-batch-"],
        ..CASE
    },
    Case { name: "files-directories", options: "-o logs/new/out", shows: &[], ..CASE },
    Case {
        name: "files-of-an-array",
        options: "-a 8-12:4%1 -o %a.%b.out",
        script: "echo $SLURM_ARRAY_TASK_ID",
        shows: &["file 12."],
        ..CASE
    },
    Case { name: "directory-absent", options: "-D /absent", shows: &["refused"], ..CASE },
    Case {
        name: "shape-uneven",
        options: "-N2 -n3",
        script: "srun true",
        shows: &["NumCPUs=3"],
        needs_idle_hosts: true,
        ..CASE
    },
    Case {
        name: "shape-of-steps",
        options: "-N2 -c2",
        // By then, a placeholder whose job is in a VM has its step for signals.
        script: "sleep 4; timeout 200 srun echo all; timeout 200 srun -N1 echo one",
        shows: &["2:all", "3:one", "COMPLETED"],
        ..CASE
    },
    Case {
        name: "shape-exclusive",
        before: BRING_MPIEXEC,
        options: "-N2 --exclusive",
        script: RANKS,
        shows: &["4:rank"],
        ..CASE
    },
    Case {
        name: "shape-threads",
        before: BRING_MPIEXEC,
        options: "-N2 -c2",
        script: RANKS,
        shows: &["2:rank"],
        ..CASE
    },
    Case {
        name: "shape-gpus",
        options: "-N2 --gpus=2",
        script: "srun -n2 sh -c 'echo $CUDA_VISIBLE_DEVICES'",
        shows: &["2:0", "COMPLETED"],
        needs_idle_hosts: true,
        works: Works::OnBareMetal("needs bare metal"),
        ..CASE
    },
    Case {
        name: "shape-all-memory",
        options: "--mem=0",
        works: Works::OnBareMetal("needs bare metal"),
        ..CASE
    },
];
