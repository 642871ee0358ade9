use topcluster_integration_tests::{Sandbox, host_os, other_os};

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
