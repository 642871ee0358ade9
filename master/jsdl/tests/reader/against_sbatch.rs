//! Generated headers, variables and command lines, read by us and by the installed `sbatch`. What we took from
//! them is given to `sbatch` again as arguments, and both times it must list the same options.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::process::Command;

use fastrand::Rng;
use serde_json::json;
use topcluster_jsdl::{Document, read};
use topcluster_model::Per;
use topcluster_model::setup::OwnShape;

const HEADERS: u64 = 400;

/// Each with its letter, its variable and its values, of which `-` stands for none.
const OPTIONS: &[(&str, &str, &str, &str)] = &[
    ("account", "A", "SBATCH_ACCOUNT", "physics|a b|"),
    ("comment-of-no-plug-in", "", "", "x"),
    ("constraint", "C", "SBATCH_CONSTRAINT", "a&b|[x*2]|"),
    ("contiguous", "", "", "-"),
    ("cpus-per-task", "c", "", "1|4|+2"),
    ("error", "e", "SBATCH_ERROR", "e.%j|none|a#b"),
    ("exclude", "x", "", "n[01-03,7],big|r[1-2]n[1-2]|a b|"),
    ("exclusive", "", "SBATCH_EXCLUSIVE", "-|user|mcs"),
    ("gres", "", "SBATCH_GRES", "gpu:0|gpu:a100:2|none"),
    ("hint", "", "SBATCH_HINT", "nomultithread"),
    ("hold", "H", "", "-"),
    ("job-name", "J", "SBATCH_JOB_NAME", "a|two words|it's|say \"x\"|a#b|a\\b|é|-N2|$HOME"),
    ("mail-type", "", "", "END|begin,fail"),
    ("mem", "", "SBATCH_MEM_PER_NODE", "500|4G|2gb|1025K|0"),
    ("mem-per-cpu", "", "SBATCH_MEM_PER_CPU", "1G|100M"),
    ("nice", "", "", "-|5"),
    ("no-kill", "k", "SBATCH_NO_KILL", "-|off"),
    ("nodelist", "w", "", "n1|"),
    ("nodes", "N", "", "1|2|2-4|1k"),
    ("ntasks", "n", "", "1|5|8"),
    ("ntasks-per-node", "", "", "8|16"),
    ("output", "o", "SBATCH_OUTPUT", "%x-%j.out|NONE|my logs/o"),
    ("overcommit", "O", "SBATCH_OVERCOMMIT", "-"),
    ("partition", "p", "SBATCH_PARTITION", "batch|full,idle|"),
    ("qos", "q", "SBATCH_QOS", "long|"),
    ("threads-per-core", "", "SBATCH_THREADS_PER_CORE", "1"),
    ("time", "t", "SBATCH_TIMELIMIT", "7|1:30|01:00:01|1-2|2-3:4:5|0|UNLIMITED"),
    ("wait", "W", "SBATCH_WAIT", "-"),
    ("wrap", "", "", "hostname"),
];
/// Lines that end the header, hide a directive, or are wrong.
const ODD_LINES: [&str; 16] = [
    "",
    "  \t",
    "# a remark",
    "##SBATCH -n 3",
    "# SBATCH -n 3",
    "  #SBATCH -n 3",
    "#sbatch -n 3",
    "#SBATCH",
    "#SBATCH # -n 3",
    "#SBATCH \"\" -n 3",
    "#SLURM -n 3",
    "#SBATCH -HOn3",
    "#SBATCH -J\n#SBATCH next",
    "set -e",
    "#SBATCH --hold=yes",
    "#SBATCH -J a b",
];

type Variables = BTreeMap<&'static str, &'static str>;
type Listing = BTreeMap<String, String>;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn spell(rng: &mut Rng, name: &str, letter: &str, value: &str) -> String {
    // These abbreviations are unambiguous in every release.
    let short = ["constraint", "job-name", "partition", "account", "output"].contains(&name);
    let name = if short && rng.bool() { &name[..name.len() - 2] } else { name };
    let by_letter = !letter.is_empty() && rng.bool();
    let option = if by_letter { format!("-{letter}") } else { format!("--{name}") };
    if value == "-" {
        return option;
    }
    let escaped = |special: &[char]| -> String {
        let escape = |c| if special.contains(&c) { format!("\\{c}") } else { c.to_string() };
        value.chars().map(escape).collect()
    };
    let value = match rng.u8(..3) {
        0 if !value.contains(' ') => escaped(&['\\', '"', '\'', '#']),
        1 => format!("'{}'", escaped(&['\\', '\''])),
        _ => format!("\"{}\"", escaped(&['\\', '"'])),
    };
    let is_attached = ["exclusive", "nice", "no-kill"].contains(&name) || value.len() <= 2;
    let between = match (is_attached || name.starts_with("comment") || rng.bool(), by_letter) {
        (true, true) if value.trim_matches(['"', '\'']).is_empty() => return format!("--{name}="),
        (true, true) => "",
        (true, false) => "=",
        (false, _) => pick(rng, &[" ", "\t", "   "]),
    };
    format!("{option}{between}{value}")
}

fn generate(seed: u64) -> (String, Variables) {
    let rng = &mut Rng::with_seed(seed);
    let (mut script, mut variables) = ("#!/bin/sh\n".to_owned(), Variables::new());
    for _ in 0..rng.usize(1..8) {
        let (name, letter, variable, values) = pick(rng, OPTIONS);
        let value = pick(rng, &values.split('|').collect::<Vec<_>>());
        match rng.u8(..10) {
            0 => script += &format!("{}\n", pick(rng, &ODD_LINES)),
            1 | 2 if !variable.is_empty() => {
                let flag = if values == "-" { pick(rng, &["", "1", "yes", "0", "no"]) } else { "" };
                variables.insert(variable, if value == "-" { flag } else { value });
            }
            _ => {
                let (gap, end) =
                    (pick(rng, &["", " ", "\t "]), pick(rng, &["", " ", " # it's", "#x"]));
                script += &format!("#SBATCH{gap}{}{end}\n", spell(rng, name, letter, value));
            }
        }
    }
    (script + "true\n", variables)
}

fn command_line(seed: u64) -> Vec<String> {
    let (rng, mut words) = (&mut Rng::with_seed(!seed), Vec::new());
    for _ in 0..rng.usize(..4) {
        let (name, letter, _, values) = pick(rng, OPTIONS);
        let value = pick(rng, &values.split('|').collect::<Vec<_>>());
        let by_letter = !letter.is_empty() && rng.bool();
        let option = if by_letter { format!("-{letter}") } else { format!("--{name}") };
        match value {
            // It cannot stand beside a file.
            _ if name == "wrap" => {}
            "-" => words.push(option),
            _ if values.starts_with('-') || rng.bool() => words.push(format!("--{name}={value}")),
            _ => words.extend([option, value.into()]),
        }
    }
    words
}

fn arguments(document: &Document) -> Vec<String> {
    let (job, resources) = (document.first(), &document.first().resources);
    let own = resources.as_written.as_ref().unwrap();
    let OwnShape::Slurm(shape) = &own.shape else { panic!("{own:?}") };
    let output = job.command.output.clone();
    let valued = [
        ("job-name", job.name.clone().filter(|name| name != "script")),
        ("account", job.project.clone().map(|it| it.value)),
        ("partition", job.queue.clone().map(|it| it.value)),
        ("time", resources.wall_time.map(|it| format!("0:{}", it.value.as_secs()))),
        ("exclude", Some(resources.excluded_hosts.join(","))),
        ("output", output),
        ("error", job.command.error.clone()),
        (
            if own.open.memory_per == Per::Node { "mem" } else { "mem-per-cpu" },
            own.memory_mib.map(|mib| mib.to_string()),
        ),
    ];
    let valued = valued.into_iter().filter_map(|(name, it)| Some(format!("--{name}={}", it?)));
    let flags = [("--exclusive", resources.exclusive), ("-H", job.held), ("-W", document.waits())];
    let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag.into());
    let passed = job.directives.iter().flat_map(|it| it.value.words.clone());
    passed.chain(shape.clone()).chain(valued).chain(flags).collect()
}

struct Slurm {
    directory: tempfile::TempDir,
    /// The configuration must name a controller. Nothing connects to it.
    _controller: TcpListener,
}

impl Slurm {
    fn new() -> Self {
        let (directory, controller) = (tempfile::tempdir(), TcpListener::bind("127.0.0.1:0"));
        let (directory, controller) = (directory.unwrap(), controller.unwrap());
        let port = controller.local_addr().unwrap().port();
        let text = format!("ClusterName=x\nSlurmctldHost=localhost\nSlurmctldPort={port}\n");
        std::fs::write(directory.path().join("slurm.conf"), text).unwrap();
        Self { directory, _controller: controller }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("SLURM_CONF", self.directory.path().join("slurm.conf"));
        command.current_dir(self.directory.path());
        command
    }

    /// Nothing if `sbatch` refuses. The missing file stops it once it has listed its options.
    fn options(
        &self,
        arguments: &[String],
        script: &str,
        variables: &Variables,
    ) -> Option<Listing> {
        std::fs::write(self.directory.path().join("s"), script).unwrap();
        let mut sbatch = self.command("sbatch");
        sbatch.envs(variables).args(["-v", "--test-only", "--bbf=missing"]).args(arguments);
        let said = String::from_utf8(sbatch.arg("s").output().unwrap().stderr).unwrap();
        let (table, _) = said.split_once("defined options\n")?.1.split_once("end of defined")?;
        let rows = table.lines().filter_map(|row| row.strip_prefix("sbatch: ")?.split_once(": "));
        let rows = rows.map(|(name, value)| (name.trim().to_owned(), value.to_owned()));
        Some(self.with_defaults(rows.filter(|(_, value)| !value.is_empty()).collect()))
    }

    fn with_defaults(&self, mut options: Listing) -> Listing {
        let default = self.directory.path().canonicalize().unwrap().join("slurm-%j.out");
        let output =
            options.entry("output".into()).or_insert(default.display().to_string()).clone();
        options.entry("error".into()).or_insert(output);
        // To the controller, these are the same.
        options.entry("time".into()).and_modify(|it| *it = it.replace("00:00:00", "UNLIMITED"));
        if let Some(list) = options.get_mut("exclude") {
            let names =
                self.command("scontrol").args(["show", "hostnames", list]).output().unwrap();
            *list = format!(
                "{:?}",
                BTreeSet::from_iter(str::from_utf8(&names.stdout).unwrap().lines())
            );
        }
        options
    }
}

#[test]
fn generated_headers_variables_and_options_are_read_as_sbatch_reads_them() {
    let (slurm, mut accepted) = (Slurm::new(), 0);
    for seed in 0..HEADERS {
        let (script, variables) = generate(seed);
        let (options, submitter) = (command_line(seed), json!({"environment": variables}));
        let request = json!({"document": script, "options": options, "submitter": submitter});
        let document = read(request.to_string().as_bytes());
        let ours = document.as_ref().ok().and_then(|document| {
            assert_eq!(document.first().unsupported, [], "{script}");
            slurm.options(&arguments(document), "#!/bin/sh\ntrue\n", &Variables::new())
        });
        let theirs = slurm.options(&options, &script, &variables);
        assert_eq!(
            ours,
            theirs,
            "seed {seed}: {variables:?} {options:?}\n{script}{:?}",
            document.err()
        );
        accepted += u64::from(theirs.is_some());
    }
    assert!((HEADERS / 2..HEADERS).contains(&accepted), "sbatch accepted {accepted}");
}
