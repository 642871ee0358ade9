//! One sandbox and one VM serve all of these in turn.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;
use topcluster_integration_tests::{
    Job, Jsdl, Sandbox, Shell, checkout, other_os, other_release, run,
};

use super::here::staged;

#[test]
#[ignore = "long"]
fn a_site_takes_the_jobs_that_users_write() {
    let site = Sandbox::up(&[]);
    site.add_example_app("greeter/1.0");
    site.root().sh("mkdir /home/www; echo served >/home/www/f; busybox httpd -h /home/www -p 8080");
    site.user("bob").sh("mkdir -m 700 private; echo confidential >private/f; echo kept >public");
    for place in [|job: Jsdl| job, |job: Jsdl| job.in_direct_vm()] {
        a_job_is_staged_in_and_out(&site.alice(), place);
        nobody_reaches_anothers_files(&site, place);
    }
    nobody_reaches_anothers_uploads(&site);
    spmd_processes_span_nodes(&site.alice());
    a_script_is_a_job_of_the_schedulers(&site.alice());
    a_script_gives_the_same_files_in_a_vm(&site.alice());
    a_shell_has_a_jobs_environment(&site.alice());
    a_shell_outlasts_the_master(&site);
    a_job_with_a_gpu_gets_it_on_bare_metal(&site);
    site.assert_nothing_is_left();
}

fn submit<'a>(user: &Shell<'a>, text: &impl ToString, options: &[&str]) -> Job<'a> {
    user.write("job", text.to_string());
    user.job(&user.json(&[&["submit", "job"], options].concat())["id"])
}

fn failure(job: &Job) -> String {
    let status = job.ended();
    assert_eq!(status["state"], "failed", "{status:#}");
    status["detail"].as_str().unwrap().into()
}

fn a_job_is_staged_in_and_out(alice: &Shell, place: fn(Jsdl) -> Jsdl) {
    let home =
        alice.sh("rm -rf got copy; mkdir -p tree; seq 200000 >tree/long; echo sent >mine; pwd");
    let home = home.trim();
    let job = Jsdl::sh("cat web sent >both; cp both d; id -un >lost")
        .description(&staged("web", "http://front:8080/f", "", ""))
        .description(&staged("sent", "mine", "", ""))
        .description(&staged("d", &format!("{home}/tree"), &format!("{home}/copy"), ""))
        .description(&staged("d/long", "", &format!("{home}/long"), ""))
        .description(&staged("both", "", "", ""))
        .description(&staged("lost", "", "/etc/result", ""));
    let job = alice.submit(&place(job));
    let detail = failure(&job);
    assert!(detail.contains(&format!("`topcluster fetch {}` gets it", job.id)), "{detail}");
    assert_eq!(
        alice.json(&["fetch", &job.id, "--to", "got"])["files"],
        json!(["got/both", "got/lost"])
    );
    let arrived = "cmp tree/long copy/long; cmp tree/long long; cat copy/both got/both got/lost; stat -c %U long";
    assert_eq!(alice.sh(arrived), "served\nsent\nserved\nsent\nalice\nalice\n");
}

fn nobody_reaches_anothers_files(site: &Sandbox, place: fn(Jsdl) -> Jsdl) {
    let (alice, bob) = (site.alice(), site.user("bob"));
    let (mine, his) = (alice.sh("pwd"), bob.sh("pwd"));
    let (link, secret) = (format!("{}/link", mine.trim()), format!("{}/private/f", his.trim()));
    alice.sh(&format!("ln -sfn {secret} link"));
    let posix = |name: &str, path: &str| format!("<posix:{name}>{path}</posix:{name}>");
    for job in [
        Jsdl::sh("cat f").description(&staged("f", &link, "", "")),
        Jsdl::sh(&format!("ln -s {secret} f; mkdir d; ln -s {secret} d/f; echo mine >g"))
            .description(&staged("f", "", "", ""))
            .description(&staged("d", "", "", ""))
            .description(&staged("g", "", &format!("{}/public", his.trim()), "")),
        Jsdl::sh("cat").posix(&posix("Input", &secret)),
        Jsdl::sh("true").posix(&posix("Output", &secret)),
    ] {
        let job = alice.submit(&place(job));
        failure(&job);
        alice.json(&["fetch", &job.id, "--to", "loot"]);
        assert_eq!(job.output(), "");
        bob.topcluster(&["fetch", &job.id]).refusal();
    }
    let swap = Jsdl::sh(&format!("ln -sf {secret} out")).posix(&posix("Output", "out"));
    assert_eq!(alice.submit(&place(swap)).result(), "");
    assert_eq!(
        alice.sh("find loot -type f | xargs cat; readlink loot/d/f"),
        format!("mine\n{secret}\n")
    );
    assert_eq!(bob.sh("cat private/f public"), "confidential\nkept\n");
}

fn nobody_reaches_anothers_uploads(site: &Sandbox) {
    let sha256 = site.alice().sh("sha256sum mine | head -c 64");
    let job = json!({"executable": "true", "stage_in": [{"name": "f", "upload": "f"}], "uploads": {"f": {"sha256": sha256}}});
    submit(&site.alice(), &job, &[]).completed();
    site.user("bob").write("job", job.to_string());
    assert!(site.user("bob").topcluster(&["submit", "job"]).refusal().contains("not uploaded"));
}

fn spmd_processes_span_nodes(alice: &Shell) {
    let example = std::fs::read_to_string(checkout("examples/jobs/spmd.jsdl")).unwrap();
    let output = submit(alice, &example, &[]).result();
    let mut lines: Vec<_> = output.lines().map(|line| line.rsplit_once(" on ").unwrap()).collect();
    lines.sort_unstable();
    let (ranks, hosts): (Vec<_>, Vec<_>) = lines.into_iter().unzip();
    assert_eq!(ranks, [0, 1, 2, 3].map(|rank| format!("process {rank} of 4")));
    assert!(hosts[0] == hosts[1] && hosts[1] != hosts[2] && hosts[2] == hosts[3], "{hosts:?}");

    let default_command = json!({"application": "greeter"});
    assert!(submit(alice, &default_command, &[]).result().starts_with("Hello"));
}

fn a_script_is_a_job_of_the_schedulers(alice: &Shell) {
    let script = "#!/bin/sh\n#SBATCH -N2 -c2 --nice=7 -J 'a b' -A physics -p batch
        scontrol show job $SLURM_JOB_ID; srun hostname | sort";
    let job = submit(alice, &script, &[]);
    let id = job.completed()["placeholder"].clone();
    let output = alice.sh(&format!("cat slurm-{}.out", id.as_str().unwrap()));
    for expected in [
        "JobName=a b",
        "Account=physics",
        "Partition=batch",
        "Nice=7",
        "CPUs/Task=2",
        "host1\nhost2\n",
    ] {
        assert!(output.contains(expected), "{expected}: {output}");
    }
}

fn a_shell_has_a_jobs_environment(alice: &Shell) {
    let mut piped = alice.command(&["topcluster", "shell", "--app", "greeter"]);
    let output = run(&mut piped, b"greeter; echo $SLURM_JOB_ID >&2; (exit 7)\n");
    output.assert_code(7);
    assert!(output.stdout.starts_with("Hello"), "{output:?}");

    let session = &format!("stty rows 31 cols 97; topcluster shell --os {}", other_os());
    let mut at_a_terminal = alice.command(&["script", "-qec", session, "/dev/null"]);
    let output = run(
        &mut at_a_terminal,
        b"echo $(stty size </dev/tty) $(cat /etc/debian_version); exit 5\n",
    );
    output.assert_code(5);
    assert!(output.stdout.contains(&format!("31 97 {}.", other_release())), "{output:?}");
}

fn a_script_gives_the_same_files_in_a_vm(alice: &Shell) {
    alice.write("words.sh", std::fs::read(checkout("examples/jobs/script.sh")).unwrap());
    let files_after = |options: &str, kind: &str| {
        let status = alice.sh(&format!(
            "rm -rf w; mkdir w; cd w; echo to be or not to be >a.txt; umask 027
            topcluster submit ../words.sh {options} --wait --json"
        ));
        assert!(status.contains(&format!(r#""kind":"{kind}""#)), "{status}");
        alice.sh("cd w; find . -printf '%p %u %m\n' | sort; cat counts/a words.log")
    };
    let on_bare_metal = files_after("", "physical");
    for expected in ["./counts/a alice 640", "2 be", "words: counted a.txt in /home/"] {
        assert!(on_bare_metal.contains(expected), "{on_bare_metal}");
    }
    assert_eq!(files_after(&format!("--os {}", other_os()), "virtual"), on_bare_metal);
}

fn a_shell_outlasts_the_master(site: &Sandbox) {
    let mut command = site.alice().command(&["topcluster", "shell", "--", "cat"]);
    let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut keys = shell.stdin.take().unwrap();
    let mut screen = BufReader::new(shell.stdout.take().unwrap()).lines().map(Result::unwrap);
    writeln!(keys, "before").unwrap();
    assert_eq!(screen.next().unwrap(), "before");
    site.restart_master();
    writeln!(keys, "after").unwrap();
    drop(keys);
    assert_eq!(screen.last().unwrap(), "after");
    assert!(shell.wait().unwrap().success());
}

fn a_job_with_a_gpu_gets_it_on_bare_metal(site: &Sandbox) {
    let (alice, slurm) = (site.alice(), site.dir().join("etc/slurm"));
    let settings = std::fs::read_to_string(slurm.join("slurm.conf")).unwrap();
    let settings = settings.replace("NodeName=host2 ", "GresTypes=gpu\nNodeName=host2 Gres=gpu:1 ");
    std::fs::write(slurm.join("slurm.conf"), settings).unwrap();
    std::fs::write(slurm.join("gres.conf"), "NodeName=host2 Name=gpu File=/dev/zero\n").unwrap();
    for daemon in ["slurmctld", "host1-slurmd", "host2-slurmd"] {
        site.kill(daemon);
        site.revive(daemon);
    }
    let report = "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES";
    let script = format!("#!/bin/sh\n#SBATCH --gres=gpu:1\n{report}");
    assert_eq!(submit(&alice, &script, &[]).result(), "host2 0\n");
    let refusal = alice.topcluster(&["submit", "job", "--os", other_os()]).refusal();
    assert!(refusal.contains("--gres needs bare metal"), "{refusal}");
    let document = Jsdl::sh(report).resource("<topcluster:GPUsPerNode>1</topcluster:GPUsPerNode>");
    assert_eq!(alice.submit(&document).result(), "host2 0\n");
    let absent = submit(&alice, &script.replace("gpu:1", "fpga:1"), &[]);
    assert!(failure(&absent).contains("generic resource"));
}
