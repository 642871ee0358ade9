//! The scheduler's commands, `ssh` and the network in a VM, by both doors.

use topcluster_integration_tests::{Sandbox, host_os, other_os, wait_until};

use super::support::{Batch, SYSTEM, in_vm};

const NC: &str = "/run/topcluster/bin/busybox nc";

#[test]
#[ignore = "long"]
fn one_script_uses_slurm_from_its_vms_by_either_door() {
    let site = Sandbox::up(&["--realistic"]);
    let (alice, other) = (site.alice(), other_os());
    site.add_example_app("greeter/1.0");
    site.root().sh("busybox nc -ll -p 40000 -e /bin/echo hello >/dev/null 2>&1 &");
    let script = format!(
        r#"#SBATCH -N2 {} --app=greeter
        one="srun -N1 -n1"
        srun --label sh -c '{SYSTEM}' | sort
        for name in a b; do $one sh -c "touch $SLURM_JOB_ID.$name; until [ -e $SLURM_JOB_ID.a -a -e $SLURM_JOB_ID.b ]; do sleep 0.2; done" & done; wait
        $one sh -c 'kill -USR1 $$' 2>/dev/null; echo $?
        head -c 3000000 /dev/zero | $one cat | wc -c
        [ $($one -w $(hostname) hostname) = $(hostname) ] && echo here
        for name in $(scontrol show hostnames); do ssh -o BatchMode=yes $name hostname; done | sort -u | wc -l
        printf 'a\nb\n' | while read -r line; do sinfo --noheader --partition=batch --format=%R; done
        LD_PRELOAD=/absent.so $one /bin/true 2>&1 | grep -c absent.so
        ln -s /run/topcluster/bin/topcluster-node /tmp/qsub; /tmp/qsub </dev/null 2>&1 | grep -o 'only these'
        module load greeter && ! module load absent 2>/dev/null && echo loaded
        {NC} $SLURM_SUBMIT_HOST 40000 -e /bin/sh -c 'head -n 1 >&2'
        sacct --noheader --parsable2 --jobs $SLURM_JOB_ID --allocations --format=State
        scancel $({{ sleep 1; echo '#!/bin/sh'; sinfo --version; }} | sbatch --parsable --hold)
        $one --task-prolog=/bin/true true 2>&1 | grep -o 'no prolog'
        mkdir /tmp/own; cd /tmp/own; $one -w $(hostname) pwd
        printf '#!/bin/sh\n%s; greeter' '{SYSTEM}' >child.sh
        sbatch -N1 -o ~/children --open-mode=append child.sh >/dev/null
        sbatch -N1 -o ~/others --open-mode=append --os={} child.sh >/dev/null"#,
        in_vm(),
        host_os()
    );
    // The loader names the missing library once for the task, and not for the host's srun.
    let expected = format!(
        "0: {other}\n1: {other}\n138\n3000000\nhere\n2\nbatch\nbatch\n1\nonly these\nloaded\nhello\nRUNNING\nno prolog\n/tmp/own\n"
    );
    assert_eq!(Batch::submit(&alice, "", &script).result(), expected);
    site.assert_nothing_is_left();
    assert_eq!(alice.submit_script(&script, &[]).result(), expected);
    site.assert_nothing_is_left();
    let child = |os| format!("{os}\nHello, world, from greeter 1.0\n").repeat(2);
    assert_eq!(
        [alice.sh("cat children"), alice.sh("cat others")],
        [child(other), child(host_os())]
    );

    // The host's share of the job's memory would not hold an srun for each of these.
    let script = "for step in $(seq 40); do srun -Q -n1 --exact --mem=100 echo step 2>&1 & done | grep -c ^step";
    let job = Batch::submit(&alice, &format!("{} -N1 -n2 --mem=1000", in_vm()), script);
    assert_eq!(job.result(), "40\n");

    // A worker dials back to the VM that submitted it.
    let script = format!(
        "{NC} -l -p 40001 -e /bin/sh -c 'head -n 1 >heard' &
        address=$(getent hosts $(hostname) | cut -d ' ' -f 1)
        sbatch -o /dev/null --wrap \"{NC} $address 40001 -e /bin/echo worker\"; wait"
    );
    Batch::submit(&alice, &in_vm(), &script).result();
    wait_until("the worker's call", || alice.sh("cat heard") == "worker\n");
    site.assert_nothing_is_left();
}
