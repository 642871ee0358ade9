use std::time::Duration;

use serde_json::json;
use topcluster_jsdl::{JobDescription, Term};
use topcluster_model::escaping::unescape;
use topcluster_model::{NodeKind, Shape};

use crate::{accepted, assert_refused};

/// The directive is on line 2.
fn script(directive: &str) -> String {
    format!("#!/bin/sh\n{directive}\ntrue\n")
}

fn job(directive: &str) -> JobDescription {
    let job = accepted(&script(directive)).first().clone();
    assert_eq!(job.unsupported, [], "{directive}");
    job
}

fn submitted(directive: &str) -> JobDescription {
    let environment = json!({"HOME": "/home/u", "A": "1", "B": "2", "SLURM_HINT": "x"});
    let submitter = json!({"directory": "/w/5%", "file_name": "s.sh", "environment": environment});
    let request = json!({"document": script(directive), "submitter": submitter});
    accepted(&request.to_string()).first().clone()
}

fn variable(job: &JobDescription, name: &str) -> String {
    job.command.environment.iter().rfind(|(known, _)| known == name).unwrap().1.clone()
}

#[test]
fn a_name_of_many_brackets_is_built_once() {
    let list = format!("h[1-50000]{}x[1-2]", "[1]".repeat(200));
    let hosts = job(&format!("#SBATCH -x {list}")).resources.excluded_hosts;
    assert_eq!((hosts.len(), &hosts[3]), (100_000, &format!("h2{}x2", "1".repeat(200))));
}

#[test]
fn nodes_tasks_and_memory_are_counted_as_the_schedulers_count_them() {
    let nodes = |nodes, cores_each| Shape::Nodes { nodes, cores_each };
    for (directive, shape, memory_mib) in [
        ("", nodes(1, 1), None),
        ("#SBATCH -N2", nodes(2, 1), None),
        ("#SBATCH -n 8 --mem-per-cpu=1G", Shape::Cores(8), Some(1024)),
        ("#SBATCH -c4 --mem-per-cpu 500", nodes(1, 4), Some(2000)),
        ("#SBATCH --nodes=2-4 --ntasks-per-node=3 -c 2 --mem=2g", nodes(2, 6), Some(2048)),
        ("#SBATCH -N 2 -n 5 # a remark", nodes(2, 3), None),
        ("#SBATCH -w n[08-10]", nodes(3, 1), None),
        ("#PBS -l select=2:ncpus=4:mpiprocs=2:mem=1gb", Shape::Cores(8), Some(256)),
        ("#PBS -l select=2:ncpus=4:mem=1gb,place=scatter", nodes(2, 4), Some(1024)),
        ("#PBS -l select=1:ncpus=36:mpiprocs=32", nodes(1, 36), None),
        ("#SBATCH-n 4", Shape::Cores(4), None),
        ("#PBS -l nodes=2:ppn=8,mem=4gb", nodes(2, 8), Some(2048)),
    ] {
        let resources = job(directive).resources;
        assert_eq!(resources.shape.value, shape, "{directive}");
        assert_eq!(resources.memory_mib.map(|mib| mib.value), memory_mib, "{directive}");
    }
}

#[test]
fn a_bare_time_is_minutes_to_slurm_and_seconds_to_pbs() {
    for (directive, seconds) in [
        ("#SBATCH -t 90", 5400),
        ("#SBATCH --time=1:30", 120),
        ("#SBATCH--time=10", 600),
        ("#SBATCH --time=1:00:00", 3600),
        ("#SBATCH --time=1-2", 93_600),
        ("#PBS -l walltime=90", 90),
        ("#PBS -l walltime=01:30", 90),
    ] {
        let time = job(directive).resources.wall_time.unwrap().value;
        assert_eq!(time, Duration::from_secs(seconds), "{directive}");
    }
}

#[test]
fn a_slurm_script_runs_where_it_was_submitted_with_its_submitters_variables() {
    let job = submitted("");
    assert_eq!(job.name.as_deref(), Some("s.sh"));
    assert_eq!(variable(&job, "SLURM_SUBMIT_DIR"), "/w/5%");
    assert_eq!(job.command.working_directory.unwrap(), "/w/5%");
    assert_eq!([job.command.output.unwrap(), job.command.error.unwrap()], ["slurm-%j.out"; 2]);
    let inherited = |directive| {
        let variables = submitted(directive).setup.script.unwrap().inherited;
        variables.into_iter().map(|(name, _)| name).collect::<Vec<_>>()
    };
    assert_eq!(inherited(""), ["A", "B", "HOME", "SLURM_HINT"]);
    assert_eq!(inherited("#SBATCH --export=B,C=3"), ["B", "SLURM_HINT", "SLURM_EXPORT_ENV"]);
    assert_eq!(inherited("#SBATCH --export=NONE"), ["SLURM_HINT", "SLURM_EXPORT_ENV"]);
    assert_eq!(inherited("#PBS -v A"), ["A"]);
}

#[test]
fn a_pbs_script_runs_at_home_and_its_output_goes_where_it_was_submitted() {
    let job = submitted("#PBS -N a");
    assert_eq!(variable(&job, "PBS_O_WORKDIR"), "/w/5%");
    assert_eq!(job.command.working_directory.unwrap(), "/home/u");
    assert_eq!(job.command.error.unwrap(), "/w/5%%/%x.e%j");
    assert_eq!(submitted("#PBS -j oe -o front:log").command.error.unwrap(), "/w/5%%/log");
}

#[test]
fn an_array_has_a_member_for_each_index() {
    let document = accepted(&script("#SBATCH --array=1-9:4,20,5%2"));
    assert_eq!(document.max_running(), Some(2));
    let index = |place| variable(&document.job(place).unwrap(), "SLURM_ARRAY_TASK_ID");
    assert_eq!((0..document.job_count()).map(index).collect::<Vec<_>>(), ["1", "5", "9", "20"]);
    assert_refused(&script("#SBATCH -a 0-4000000000"), 2, "over the limit");
}

#[test]
fn directives_that_we_do_not_interpret_are_kept_under_their_full_names() {
    let directives = job("#SBATCH --qo high -C 'a&b' --plugin=x").directives;
    let words: Vec<_> = directives.into_iter().flat_map(|it| it.value.words).collect();
    assert_eq!(words, ["--qos=high", "--constraint=a&b", "--plugin=x"]);
}

#[test]
fn dependencies_are_read_in_all_of_slurms_and_pbss_forms() {
    let read = |directive: &str| {
        let order = job(directive).order.unwrap().value;
        let term = |term: &Term| format!("{:?} {} {:?}", term.condition, term.id, term.index);
        (Vec::from_iter(order.terms.iter().map(term)).join(", "), order.any, order.singleton)
    };
    let all = "Some(Completed) 3 None, Some(Completed) 4 Some(1), Some(Ended) 5 None";
    assert_eq!(read("#SBATCH -d afterok:3_*:4_1,singleton,5"), (all.into(), false, true));
    assert_eq!(
        read("#PBS -W depend=afterok:3[].front:4[1],afterany:5"),
        (all.into(), false, false)
    );
    let any = "Some(Failed) 1 None, None 2 None, Some(Corresponds) 3 None";
    assert_eq!(
        read("#SBATCH -d afternotok:1?after:2+5?aftercorr:scheduler=3"),
        (any.into(), true, false)
    );
    for bad in ["afterok:", "before:1", "afterok:1,afterok:2?afterok:3", "afterok:1_x"] {
        assert!(
            topcluster_jsdl::read(script(&format!("#SBATCH -d {bad}")).as_bytes()).is_err(),
            "{bad}"
        );
    }
}

#[test]
fn an_index_and_its_place_in_the_array_lead_to_each_other() {
    let document = topcluster_jsdl::read(script("#SBATCH -a 20,1-9:4").as_bytes()).unwrap();
    let array = document.array().unwrap();
    for (place, index) in (0..).zip([1, 5, 9, 20]) {
        assert_eq!((array.index_at(place), array.place_of(index)), (Some(index), Some(place)));
    }
    assert_eq!([0, 2, 13, 21].map(|index| array.place_of(index)), [None; 4]);
}

#[test]
fn a_job_with_devices_runs_on_bare_metal_or_not_at_all() {
    for directive in ["#SBATCH --gres=fpga:1", "#SBATCH -G1", "#PBS -l select=1:ngpus=2"] {
        assert_eq!(job(directive).resources.node_kind.unwrap().value, NodeKind::Physical);
        let request = json!({"script": script(directive), "node_kind": "virtual"}).to_string();
        assert!(accepted(&request).first().unsupported[0].value.contains("needs bare metal"));
    }
}

#[test]
fn what_would_change_who_or_what_runs_is_not_passed_on() {
    for directive in ["#SBATCH --ui=0", "#SBATCH hetjob", "#PBS -u bob", "#PBS -W stagein=a@h:b"] {
        let job = accepted(&script(directive)).first().clone();
        assert_eq!((job.unsupported.len(), job.directives.len()), (1, 0), "{directive}");
    }
}

#[test]
fn a_mistyped_directive_is_refused_with_its_line() {
    for (directive, cause) in [
        ("#SBATCH --mem=4.5G", "a whole number and a unit"),
        ("#SBATCH --nodes = 2", "is not an option"),
        ("#SBATCH --nodes=4-2", "a positive whole number"),
        ("#SBATCH --mem=1G --mem-per-cpu=1G", "exclude each other"),
        ("#SBATCH -o ''", "needs a value"),
        ("#SBATCH -x h[1-100001]", "too long"),
        ("#SBATCH -x a[1-1000]b[1-1000]", "too long"),
        ("#SBATCH -x h[2-1]", "host names"),
        ("#SBATCH –-nodes=2", "typographic"),
        ("#SBATCH --time", "needs a value"),
        ("#SBATCH -J 'a", "never closed"),
        ("#SBATCH --nod=1", "could mean"),
        ("#PBS -l walltime=1h", "HH:MM:SS"),
    ] {
        assert_refused(&script(directive), 2, cause);
    }
}

#[test]
fn a_directive_that_the_scheduler_would_not_see_is_warned_of() {
    for text in ["#!/bin/sh\n #SBATCH -N2", "#!/bin/sh\ntrue\n#SBATCH -N2"] {
        let document = accepted(text);
        assert_eq!(document.first().resources.shape.value.total_cores(), 1);
        assert!(document.warnings[0].value.contains("ignored"), "{text}");
    }
}

#[test]
fn commands_that_differ_in_a_vm_are_warned_of_once_if_the_job_may_get_one() {
    let text = "#!/bin/sh\necho pdsh # pdsh\nif A=1 /bin/pdsh x; then sbcast y; fi\npdsh z\nsrun z";
    assert_eq!(accepted(text).warnings, []);
    let warnings = accepted(&json!({"document": text, "os": "debian-13"}).to_string()).warnings;
    let found: Vec<_> = warnings.iter().map(|it| (it.line, &it.value[..13])).collect();
    assert_eq!(found, [(3, "in a VM, pdsh"), (3, "in a VM, sbca")]);
}

#[test]
fn only_the_last_of_many_long_host_lists_is_expanded() {
    // The earlier ones would be refused if they were.
    let lines = "#SBATCH -x h[1-100001]\n".repeat(999) + "#SBATCH -x h[1-100000]";
    assert_eq!(job(&lines).resources.excluded_hosts.len(), 100_000);
}

#[test]
fn a_name_longer_than_slurms_limit_is_refused_in_every_form() {
    let name = "x".repeat(50_000);
    let described = format!("<JobIdentification><JobName>{name}</JobName></JobIdentification><App");
    for text in [
        script(&format!("#SBATCH -J {name}")),
        json!({"executable": "true", "name": name}).to_string(),
        crate::document("", "", "").replacen("<App", &described, 1),
    ] {
        assert_refused(&text, 0, "name has 50000 bytes, which is over the limit of 1024");
    }
    assert_eq!(job(&format!("#SBATCH -J {}", &name[..1024])).name.unwrap().len(), 1024);
}

#[test]
fn a_script_keeps_bytes_that_are_not_utf8() {
    let bytes = b"#!/bin/sh\n# caf\xe9\n#SBATCH -n2 # \xe9\necho \xff\n";
    let document = Some(topcluster_jsdl::text(bytes).unwrap());
    let request = serde_json::to_vec(&topcluster_jsdl::Request { document, ..Default::default() });
    for source in [bytes.to_vec(), request.unwrap()] {
        let job = topcluster_jsdl::read(&source).unwrap().first().clone();
        assert_eq!(unescape(&job.setup.script.unwrap().text).as_encoded_bytes(), bytes);
        assert_eq!(job.resources.shape.value, Shape::Cores(2));
    }
}

#[test]
fn asking_for_no_device_leaves_a_job_free_to_run_in_a_vm() {
    for options in ["--gres=gpu:0", "--gres=gpu:a100:0", "-G0", "--gres=", "--gres=gpu --gres=none"]
    {
        assert_eq!(job(&format!("#SBATCH {options}")).resources.node_kind, None, "{options}");
    }
    assert!(job("#SBATCH --gres=gpu:0,fpga").resources.node_kind.is_some());
}

#[test]
fn variables_override_directives_and_yield_to_the_command_line() {
    let environment = json!({"SBATCH_ACCOUNT": "b", "SBATCH_TIMELIMIT": "7"});
    let mut request = json!({"script": script("#SBATCH -A a -t 1"), "wall_time_s": 5});
    request["submitter"] = json!({"environment": environment});
    let job = accepted(&request.to_string()).first().clone();
    assert_eq!(job.project.unwrap().value, "b");
    assert_eq!(job.resources.wall_time.unwrap().value, Duration::from_secs(5));
    request["submitter"]["environment"]["SBATCH_TIMELIMIT"] = json!("soon");
    assert_refused(&request.to_string(), 0, "SBATCH_TIMELIMIT has \"soon\"");
}

#[test]
fn directives_of_other_schedulers_that_sbatch_would_obey_are_refused() {
    for lines in ["#SBATCH -n2\n#PBS -l walltime=9", "true\n#BSUB -n 4", "#DW jobdw type=scratch"] {
        assert_eq!(accepted(&script(lines)).first().unsupported.len(), 1, "{lines}");
    }
    assert_eq!(job("#SBATCH --ignore-pbs\n#PBS -l walltime=9").resources.wall_time, None);
}

#[test]
fn quotes_keep_commas_in_a_pbs_variable() {
    let job = job("#PBS -v \"L='a,b,c', M=1\"");
    assert_eq!([variable(&job, "L"), variable(&job, "M")], ["a,b,c", "1"]);
}

#[test]
fn mail_is_asked_of_either_scheduler() {
    let translated = |line| job(line).directives[0].value.translation.clone().unwrap().join(" ");
    assert_eq!(translated("#PBS -m abe"), "--mail-type=FAIL,BEGIN,END");
    assert_eq!(translated("#SBATCH --mail-type=end,FAIL"), "-m ae");
}

#[test]
fn two_variables_give_the_parts_of_switches() {
    let environment = json!({"SBATCH_REQ_SWITCH": "2", "SBATCH_WAIT4SWITCH": "10"});
    let request = json!({"script": script(""), "submitter": {"environment": environment}});
    let job = accepted(&request.to_string()).first().clone();
    assert_eq!(job.directives[0].value.words, ["--switches=2@10"]);
}
