//! A first trial, on a Slurm that knows nothing of TopCluster.

use topcluster_integration_tests::{Jsdl, Sandbox};

use super::support::{Findings, reconfigure_slurm};

const HOSTS: [&str; 2] = ["host1", "host2"];
/// Slurm's defaults, apart from what it needs to start in a sandbox.
const PLAIN: &str = "ClusterName=sandbox
SlurmctldHost=front(10.77.0.1)
StateSaveLocation=/var/lib/slurm
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=host1 CPUs=2 RealMemory=4096
NodeName=host2 CPUs=2 RealMemory=4096
PartitionName=production Nodes=host2 Default=YES
PartitionName=batch Nodes=host1 MaxTime=1:00:00
";
const CONFIGURATION: &str = "scontrol show config | sed 1d | grep -v NEXT_JOB_ID
    scontrol show partitions; scontrol show reservations; sinfo -hN -o '%N %P %f'";

#[test]
fn a_pilot_changes_nothing_and_doctor_leads_from_there_to_registered_guests() {
    let site = Sandbox::up(&["--set", "scheduler={kind='slurm', partitions=['batch']}"]);
    reconfigure_slurm(&site, &HOSTS, || site.root().write("/etc/slurm/slurm.conf", PLAIN));
    site.restart_master();
    jobs_run_in_the_listed_partition_and_leave_slurm_as_it_was(&site);
    a_hosts_doctor_names_each_fault_with_its_fix(&site);
    the_masters_doctor_names_each_fault_with_its_fix(&site);

    let findings = Findings::of(&site);
    findings.assert_no_failure();
    reconfigure_slurm(&site, &HOSTS, || findings.follow(&site, "guests"));
    site.restart_master();
    Findings::of(&site).assert_no_failure();
    let job = site.alice().submit(&Jsdl::sh("echo $SLURM_JOB_PARTITION").in_registered_vm());
    assert_eq!(job.result(), "virtual\n");

    site.root().sh("echo PartitionName=every Nodes=ALL >>/etc/slurm/slurm.conf");
    let report = site.root().topcluster(&["doctor"]).stdout;
    assert!(report.contains("FAIL  guests: they would also be in `every`"), "{report}");
}

fn jobs_run_in_the_listed_partition_and_leave_slurm_as_it_was(site: &Sandbox) {
    let (alice, root) = (site.alice(), site.root());
    let before = root.sh(CONFIGURATION);
    let physical = alice.submit(&Jsdl::sh("uname -n"));
    let direct = alice.submit(&Jsdl::sh("echo ${SLURM_JOB_PARTITION:-batch}").in_registered_vm());
    assert_eq!(physical.result(), "host1\n");
    assert_eq!(direct.result(), "batch\n");
    assert_eq!(direct.status()["nodes"][0]["kind"], "virtual");
    let seen =
        root.sh("squeue --noheader --states=all --format='%u %P %y %N' | sed 's/ $/ host1/'");
    assert_eq!(seen, "alice batch 0 host1\n".repeat(2));
    assert_eq!(root.sh(CONFIGURATION), before);
}

fn a_hosts_doctor_names_each_fault_with_its_fix(site: &Sandbox) {
    let doctor = |edit: &str| {
        let script = format!(
            "sed '{edit}' /etc/topcluster/host1.toml >/tmp/host.toml
            exec /usr/libexec/topcluster/topcluster-host --config /tmp/host.toml --doctor"
        );
        site.root().on("host1").run(&["sh", "-c", &script])
    };
    let healthy = doctor("").text();
    for subject in ["master", "clock", "versions", "libvirt", "bridge", "images"] {
        assert!(healthy.contains(&format!("ok    {subject}: ")), "{healthy}");
    }
    let broken = doctor("s/br0/br7/; s/host.sock/other.sock/; s/topcluster-build/nobody-here/");
    broken.assert_code(1);
    for fix in
        ["ip link add br7", "socket = \"/run/topcluster/host.sock\"", "useradd", "Failures: 3."]
    {
        assert!(broken.stdout.contains(fix), "{}", broken.stdout);
    }
    let alone = doctor("s/:7411/:7412/; s,qemu:///system,&?socket=/run/none,").stdout;
    assert!(alone.contains("FAIL  master: ") && alone.contains("FAIL  libvirt: "), "{alone}");
    assert!(doctor("s/bridge/brigde/").refusal().contains("did you mean `bridge`?"));
}

fn the_masters_doctor_names_each_fault_with_its_fix(site: &Sandbox) {
    let root = site.root();
    root.sh("scontrol update PartitionName=batch State=DRAIN");
    let findings = Findings::of(site);
    assert_eq!(findings.failures().len(), 1);
    findings.follow(site, "partitions");

    root.sh("sed s/partitions/partition/ /etc/topcluster/master.toml >/run/typo.toml");
    let refusal = root.topcluster(&["doctor", "--config", "/run/typo.toml"]).refusal();
    assert!(refusal.contains("did you mean `partitions`?"), "{refusal}");
    let unprivileged = site.alice().topcluster(&["doctor"]).stdout;
    assert!(
        unprivileged.contains("alice ALL=(ALL,!root) NOPASSWD: /usr/bin/sbatch"),
        "{unprivileged}"
    );
}
