//! An array sends the mails that Slurm's own would, however many placeholders it takes.

use topcluster_integration_tests::{Sandbox, wait_until};

#[test]
fn an_array_mails_its_beginning_and_its_end_once_unless_it_asks_for_each_member() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, root) = (site.alice(), site.root());
    root.write("/home/mail", "#!/bin/sh\necho \"$3: $2\" >>/dev/shm/mails");
    root.sh("chmod 755 /home/mail; install -m 666 /dev/null /dev/shm/mails");
    site.add_to_slurm("MailProg=/home/mail");
    for (user, types, last) in
        [("all", "ALL", 3), ("quiet", "FAIL", 0), ("each", "END,ARRAY_TASKS", 0)]
    {
        let script = format!(
            "#SBATCH -a 1-3 --mail-user={user} --mail-type={types} -o %j.out
            echo $SLURM_ARRAY_JOB_ID; [ $SLURM_ARRAY_TASK_ID != {last} ]"
        );
        alice.submit_script(&script, &[]).ended();
    }
    let mails =
        || root.sh("sed -E 's/:.*(Began|Ended|Failed).*/ \\1/' /dev/shm/mails | sort | xargs");
    wait_until("the mails", || mails().matches("each").count() >= 3 && mails().contains("Failed"));
    assert_eq!(mails(), "all Began all Failed each Ended each Ended each Ended\n");
}
