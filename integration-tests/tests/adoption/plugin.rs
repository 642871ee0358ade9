use topcluster_integration_tests::{Sandbox, checkout, host_os, other_os, wait_until};

use super::support::{Batch, SYSTEM, assert_no_host_is_drained, in_vm};

#[test]
fn sbatch_and_srun_run_on_the_system_that_they_name() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, other) = (site.alice(), other_os());
    site.add_example_app("greeter/1.0");
    for (options, offered) in [("--os=plan-9", other), ("--app=absent", "greeter")] {
        let refused = alice.run(&["sbatch", options, "--wrap=true"]);
        assert!(refused.code == Some(1) && refused.stderr.contains(offered), "{refused:?}");
    }
    let mixed = alice.run(&["srun", "true", ":", &in_vm(), "true"]);
    assert!(mixed.code == Some(1) && mixed.stderr.contains("cannot differ"), "{mixed:?}");
    assert_eq!(alice.sh("squeue --noheader --states=all"), "");

    let script = format!(
        "#SBATCH {}\n#SBATCH --app greeter/1\n{SYSTEM}; module load greeter/1 && greeter
        echo in | srun --label cat; srun sh -c '{SYSTEM}; exit 7' 2>/dev/null; echo $?
        squeue --noheader --format=%i; exit 3",
        in_vm()
    );
    let job = Batch::submit(&alice, "", &script);
    assert_eq!(job.end(), "FAILED 3:0", "{}", job.output());
    let greeting = "Hello, world, from greeter 1.0";
    assert_eq!(job.output(), format!("{other}\n{greeting}\n0: in\n{other}\n7\n{}\n", job.id));
    let status = job.status();
    assert_eq!((&status["exit_code"], &status["nodes"][0]["kind"]), (&3.into(), &"virtual".into()));
    assert!(alice.topcluster(&["explain", &job.id]).text().contains("VM on host1"));

    let by_variable = format!("TOPCLUSTER_OS={other} srun --export=NONE /bin/sh -c '{SYSTEM}'");
    assert_eq!(alice.sh(&by_variable), format!("{other}\n"));
    let second = alice.json(&["status", "scheduler=2"]);
    assert_eq!(second["nodes"][0]["obtained"], "paused");

    let script = "source /usr/share/modules/init/bash; module load greeter/1.0 && srun greeter";
    let job = Batch::submit(&alice, &format!("--os={} --app=greeter", host_os()), script);
    assert_eq!(job.result(), format!("{greeting}\n"));
    assert_eq!(job.status()["nodes"][0]["kind"], "physical");
    site.assert_nothing_is_left();
    assert_eq!(site.root().on("host1").sh("ls /tmp"), "");
}

#[test]
#[ignore = "long"]
fn arrays_dependencies_requeues_and_terminals_are_slurms_own() {
    let site = Sandbox::up(&["--realistic"]);
    let (alice, other) = (site.alice(), other_os());
    site.add_example_app("greeter/1.0");
    site.root().sh(&format!(
        "sed s/greeter/welcomer/g {} >/tmp/welcomer.addl && topcluster apps add /tmp/welcomer.addl",
        checkout("examples/apps/greeter/1.0.addl").display()
    ));
    let script = format!(
        "echo $SLURM_ARRAY_TASK_ID $( {SYSTEM} ) >>members; exit $((SLURM_ARRAY_TASK_ID == 2))"
    );
    let array = Batch::submit(&alice, &format!("{} --array=1-2", in_vm()), &script);
    let options = format!("{} --dependency=afternotok:{1}_2,afterany:{1}", in_vm(), array.id);
    assert_eq!(
        Batch::submit(&alice, &options, "sort members").result(),
        format!("1 {other}\n2 {other}\n")
    );
    let member = format!("{}_2", array.id);
    wait_until("the member's record", || alice.json(&["status", &member])["state"] == "failed");

    let script = "[ -n \"$SLURM_RESTART_COUNT\" ] || { scontrol requeue $SLURM_JOB_ID; sleep 600; }
        echo again";
    let job = Batch::submit(&alice, &in_vm(), script);
    let release = format!("scontrol update JobId={} StartTime=now", job.id);
    let restarts = format!("squeue --noheader --jobs {} --Format=RestartCnt,State", job.id);
    wait_until("the requeue", || alice.sh(&restarts).split_whitespace().eq(["1", "PENDING"]));
    alice.sh(&release);
    assert_eq!(job.result(), "again\n");
    assert_eq!(job.status()["state"], "completed");

    let job =
        Batch::submit(&alice, &in_vm(), "trap 'echo bye; exit' TERM; echo up; sleep 600 & wait");
    job.await_output("up");
    alice.topcluster(&["cancel", &format!("scheduler={}", job.id)]).assert_code(0);
    assert!(job.end().starts_with("CANCELLED") && job.output().contains("bye"));
    assert_eq!(job.status()["state"], "cancelled");

    alice.write("variables", "A=1\0");
    for options in [
        format!("{} --export-file=variables", in_vm()),
        format!("--export=ALL,TOPCLUSTER_OS={other}"),
    ] {
        let script = format!("[ -n \"$1\" ] && {SYSTEM} || /usr/local/bin/srun $0 again");
        assert_eq!(Batch::submit(&alice, &options, &script).result(), format!("{other}\n"));
    }

    // An option outranks `--export`, which outranks an inherited variable.
    let (exported, own) = (format!("--export=ALL,TOPCLUSTER_OS={other}"), host_os());
    let three = format!(
        "srun {exported} sh -c '{SYSTEM}'; srun --os={own} {exported} sh -c '{SYSTEM}'
        TOPCLUSTER_OS={own} sbatch -W -o out {exported} --wrap '{SYSTEM}' >/dev/null; cat out"
    );
    assert_eq!(alice.sh(&three), format!("{other}\n{own}\n{other}\n"));

    let script =
        format!("#!/usr/local/bin/topcluster exec {} -- /bin/sh\n{SYSTEM}; greeter", in_vm());
    let output = Batch::submit(&alice, "--app=greeter", &script).result();
    assert_eq!(output, format!("{other}\nHello, world, from greeter 1.0\n"));

    let steps = format!(
        "srun sh -c '{SYSTEM}; touch /tmp/mark'; srun ls /tmp/mark; srun greeter; srun welcomer"
    );
    let salloc = alice
        .run(&["salloc", "-N2", &in_vm(), "--app=greeter", "--app=welcomer", "sh", "-ec", &steps])
        .text();
    let lines = Vec::from_iter(salloc.lines().step_by(2));
    let greetings = ["Hello, world, from greeter 1.0", "Hello, world, from welcomer 1.0"];
    assert_eq!(lines, [[other, "/tmp/mark"], greetings].concat());

    let shell = format!("srun --pty {} bash -c 'tty; {SYSTEM}; srun --pty --overlap tty'", in_vm());
    let typed = alice.sh(&format!(
        "mkfifo keys; script -qec \"$(cat <<'END'\n{shell}\nEND\n)\" /dev/null <>keys"
    ));
    assert!(typed.contains(&format!("/dev/pts/0\r\n{other}\r\n/dev/pts/1")), "{typed:?}");
    site.assert_nothing_is_left();
    assert_no_host_is_drained(&site);
}
