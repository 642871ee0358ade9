use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;
use topcluster_integration_tests::{run, topcluster};

use super::here::Here;

const AWKWARD: &str = "it's \"$(id)\" %j\n#SBATCH --hold é";

#[test]
fn a_scripts_name_arguments_and_variables_arrive_byte_for_byte() {
    let here = Here::new();
    let mut command = here.command(&"#!/bin/sh -e\nprintf '%s|' \"$SLURM_JOB_NAME\" \"$1\" \"$V\"");
    command.env("V", AWKWARD).args(["--name", AWKWARD, "--", AWKWARD]);
    assert_eq!(run(&mut command, b"").text(), format!("{AWKWARD}|").repeat(3));
}

#[test]
fn a_script_saved_on_windows_runs_and_appends_to_its_file() {
    let here = Here::new();
    here.write("a.log", "before\n");
    let script =
        "\u{feff}#!/bin/sh\r\n#SBATCH -J a -o %x.log --open-mode=append\r\necho now >&2\r\n";
    assert_eq!(here.run(&script).text(), "now\n");
    assert_eq!(here.read("a.log"), "before\nnow\n");
}

#[test]
fn each_member_of_an_array_has_its_index_its_file_and_if_it_asks_its_own_id() {
    let here = Here::new();
    let script = "#!/bin/sh\n#SBATCH -a 3,5,8%1 -o %2a.out\necho $SLURM_ARRAY_TASK_ID; touch id.$SLURM_JOB_ID";
    let output = here.run(&script);
    assert!(output.code == Some(0) && !output.stderr.contains("error"), "{output:?}");
    assert_eq!(["03.out", "05.out", "08.out"].map(|name| here.read(name)), ["3\n", "5\n", "8\n"]);
    let names = std::fs::read_dir(here.path("")).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().starts_with("id.")).count(), 3);
}

#[test]
fn without_slurm_its_variables_still_have_its_forms() {
    let script = "#!/bin/sh -u\n#SBATCH --mem=100
        echo $((SLURM_JOB_ID % 1000)) $SLURM_TASKS_PER_NODE $SLURM_MEM_PER_NODE ${SLURM_NTASKS-unset}";
    assert_eq!(Here::new().run(&script).text(), "1 1 100 unset\n");
}

#[test]
fn a_script_is_warned_before_its_time_is_up() {
    let script = "#!/bin/bash\n#SBATCH --time=10:00 --signal=B:USR1@598
        trap 'echo saved; exit 0' USR1; sleep 600 & wait";
    assert_eq!(Here::new().run(&script).text(), "saved\n");
}

#[test]
fn a_pbs_script_starts_at_home_and_finds_its_nodes() {
    let here = Here::new();
    let script = "#PBS -N a -j oe -o log -l select=1:ncpus=2:mpiprocs=1\necho $PBS_JOBNAME; cd $PBS_O_WORKDIR; wc -l <$PBS_NODEFILE >&2";
    here.run(&script).assert_code(0);
    assert_eq!(here.read("log"), "a\n1\n");
}

#[test]
fn json_is_a_job_too() {
    let job = json!({"executable": "printf", "arguments": ["%s", AWKWARD]});
    assert_eq!(Here::new().run(&job).text(), AWKWARD);
}

#[test]
fn a_script_and_the_names_in_it_need_not_be_utf8() {
    let here = Here::new();
    let mut command = here.command(&"");
    let script = b"#!/bin/sh\n# caf\xe9\n#SBATCH -o \xe9.out\nprintf '\xe9' | od -An -tx1";
    std::fs::write(here.path("job"), script).unwrap();
    assert!(run(&mut command, b"").stdout.starts_with(" e9\n"));
    assert!(here.path("").join(OsStr::from_bytes(b"\xe9.out")).exists());
}

#[test]
fn a_wrapped_command_is_a_script_without_directives() {
    let here = Here::new();
    let mut command = topcluster();
    command.current_dir(here.path("")).env("SBATCH_OUTPUT", "%x.out");
    run(command.args(["run", "--wrap", "#SBATCH -o no\necho $((1 + 1))"]), b"").assert_code(0);
    assert_eq!(here.read("wrap.out"), "2\n");
}

#[test]
fn options_come_before_the_file_and_arguments_after_it() {
    let here = Here::new();
    here.write("s", "#!/bin/sh\n#SBATCH -J file -t 1").write("j.json", r#"{"executable": "x"}"#);
    let check = |words: &str| {
        let mut command = topcluster();
        command.current_dir(here.path("")).env("SBATCH_TIMELIMIT", "2");
        run(command.args(["--json", "check"]).args(words.split_whitespace()), b"#!/bin/sh")
    };
    for (words, name, minutes, arguments) in [
        ("s a -t 9", "file", 2, "a -t 9"),
        ("-vJx --time 9 -t3 s -t 9 --os y", "x", 3, "-t 9 --os y"),
        ("--job x -t 9 --time=3 s -- --os", "x", 3, "--os"),
        ("s --name x -t 3 -- a", "x", 3, "a"),
        ("s --os y a --time 9", "file", 2, "a --time 9"),
        ("-J --json -- s --os -- y", "--json", 2, "--os -- y"),
        ("j.json -t 3 -J x a", "x", 3, "a"),
        ("-t 3", "sbatch", 3, ""),
        ("- a", "sbatch", 2, "a"),
        ("--wra true", "wrap", 2, ""),
    ] {
        let report: serde_json::Value = serde_json::from_str(&check(words).text()).unwrap();
        let found = ["name", "wall_time_s", "arguments"].map(|key| report["first"][key].clone());
        let arguments = Vec::from_iter(arguments.split_whitespace());
        assert_eq!(found, [json!(name), json!(minutes * 60), json!(arguments)], "{words}");
    }
    assert!(check("s -t 9").stderr.contains("is an argument of the script"));
    for (words, cause) in [
        ("--qso x s", "did you mean --qos?"),
        ("--sen x s", "--send"),
        ("-z s", "sbatch has no option \"-z\""),
        ("--me 1 s", "could mean"),
        ("-t", "--time needs a value"),
        ("--export=NONE j.json", "it applies only to a batch script"),
    ] {
        let output = check(words);
        assert!(output.code == Some(2) && output.stderr.contains(cause), "{words}: {output:?}");
    }
}

#[test]
fn check_fails_for_a_job_that_a_site_would_refuse() {
    let here = Here::new();
    here.write("s.sh", "#!/bin/sh\n#SBATCH --uid=0\n");
    let output = run(topcluster().args(["check", "--json"]).arg(here.path("s.sh")), b"");
    output.assert_code(2);
    assert!(output.stdout.contains("a job runs as its submitter"), "{output:?}");
}
