use topcluster_integration_tests::{Sandbox, host_os, other_os, wait_until};

use super::support::{Batch, SYSTEM, in_vm, remove_plugin};

#[test]
#[ignore = "long"]
fn exec_needs_no_plugin_and_believes_no_variable() {
    let site = Sandbox::up(&["--realistic"]);
    remove_plugin(&site);
    let (alice, other, exec) = (site.alice(), other_os(), format!("topcluster exec {}", in_vm()));
    assert!(alice.run(&["sh", "-c", &format!("{exec} true")]).refusal().contains("inside a job"));

    let script = format!(
        "{exec} hostname >first & {exec} hostname >second; wait; cmp first second
        {exec} touch /tmp/mark; srun {exec} ls /tmp/mark; ls /tmp
        echo in | {exec} sh -c 'cat; echo error >&2; exit 9' 2>errors; echo $? $(cat errors)
        {exec} sh -c 'touch began; exec sleep 600' & until [ -e began ]; do sleep 0.1; done
        topcluster exec --os={0} true 2>&1 | grep -o 'in use'; kill $!; wait $!; echo $?
        topcluster exec --os={0} sh -c '{SYSTEM}'",
        host_os()
    );
    let expected = format!("/tmp/mark\nin\n9 error\nin use\n143\n{}\n", host_os());
    let output = Batch::submit(&alice, "", &script).result();
    let own =
        output.lines().filter(|line| !line.contains("Terminated")).map(|it| format!("{it}\n"));
    assert_eq!(String::from_iter(own), expected);

    let script = format!(
        "#!/usr/local/bin/{exec}\n#SBATCH -N2\nsrun sh -c '{SYSTEM}'; srun hostname | sort -u | wc -l
        sbatch -N1 --mem=512 -o wrapped --wrap '{SYSTEM}' >/dev/null
        printf '#!/bin/sh\\n%s' '{SYSTEM}' | sbatch -N1 -o piped >/dev/null"
    );
    assert_eq!(Batch::submit(&alice, "", &script).result(), format!("{other}\n{other}\n2\n"));
    site.assert_nothing_is_left();
    assert_eq!(alice.sh("cat wrapped piped"), format!("{other}\n{other}\n"));
    assert_eq!(alice.sh(&format!("salloc --quiet {exec} sh -c '{SYSTEM}'")), format!("{other}\n"));

    let running = Batch::submit(&alice, "-w host1", "echo up; sleep 600");
    running.await_output("up");
    let claim = |id: &str| format!("SLURM_JOB_ID={id} SLURMD_NODENAME=host1 {exec} true");
    for (shell, id, cause) in [
        (site.user("bob").on("host1"), &*running.id, "not one of yours"),
        (alice.on("host2"), &running.id, "not one of yours on this host"),
        (alice.on("host1"), "1", "does not say that job 1 is running"),
    ] {
        assert!(shell.run(&["sh", "-c", &claim(id)]).refusal().contains(cause), "{cause}");
    }
    alice.sh(&format!("scancel {}", running.id));
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "needs OpenPBS"]
fn exec_and_the_commands_in_a_vm_work_under_openpbs() {
    let site = Sandbox::up(&["--scheduler", "pbs"]);
    let (alice, other, exec) = (site.alice(), other_os(), format!("topcluster exec {}", in_vm()));
    // By default the server takes no job from another machine.
    site.root().sh("qmgr -c 'set server flatuid = true'");
    let qsub = |select: &str, script: &str| {
        alice.write("job.sh", script);
        let options = format!("-W block=true -j oe -o out -l select={select} -l place=scatter");
        let id = alice.run(&["sh", "-c", &format!("qsub {options} job.sh")]);
        wait_until("the job's output", || alice.sh("qselect -N job.sh").is_empty());
        assert_eq!(id.stderr, "");
        (id.code, alice.sh("cat out"), id.stdout.trim().to_owned())
    };
    let script = format!(
        "#!/bin/sh\n{exec} touch /tmp/mark\n{exec} ls /tmp/mark\n{exec} sh -c '{SYSTEM}; exit 4'\n"
    );
    let (code, output, _) = qsub("1:ncpus=1:mem=512mb", &script);
    assert_eq!((code, output), (Some(4), format!("/tmp/mark\n{other}\n")));

    let script = format!(
        "#!/usr/local/bin/{exec}
        pbsdsh -- sh -c 'echo $( {SYSTEM} ) $(hostname) >>tasks'
        cut -d ' ' -f 1 tasks; sort -u tasks | wc -l; sort -u $PBS_NODEFILE | wc -l
        qstat -f $PBS_JOBID | grep -o 'job_state = R'
        echo '{SYSTEM} >child' | qsub -l select=1:mem=512mb -j oe -o /dev/null >/dev/null; exit 3\n"
    );
    let (code, output, id) = qsub("2:ncpus=1:mem=512mb", &script);
    assert_eq!((code, output), (Some(3), format!("{other}\n{other}\n2\n2\njob_state = R\n")));
    wait_until("our record", || alice.json(&["status", &id])["exit_code"] == 3);
    wait_until("PBS to have no job", || site.root().sh("qselect").is_empty());
    assert_eq!(alice.sh("cat child"), format!("{other}\n"));

    let script =
        format!("#PBS -l select=2:ncpus=1 -l place=scatter\npbsdsh -- sh -c '{SYSTEM} >>ours'");
    alice.submit_script(&script, &[&in_vm()]).completed();
    assert_eq!(alice.sh("cat ours"), format!("{other}\n{other}\n"));
}
