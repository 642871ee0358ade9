//! Every option of `sbatch`, on a site with GPUs, licences, two threads a core and two partitions.

use std::fs;
use std::process::Command;

use topcluster_integration_tests::{Sandbox, run, wait_until};

use super::case::{CASE, Case, Way, Works};

const NEEDS_BARE_METAL: Works = Works::OnBareMetal("needs bare metal");
const NO_FILES: Works = Works::Nowhere("cannot read your files");

const fn refused(name: &'static str, options: &'static str, works: Works) -> Case {
    Case { name, options, works, shows: &[], ..CASE }
}

/// Only some releases have it, or only some sites. Where `sbatch` refuses, we must too.
const fn doubtful(name: &'static str, options: &'static str) -> Case {
    Case { name, options, shows: &[], ..CASE }
}

/// The ways run side by side, so no shape here leaves Slurm a choice that depends on what is free.
const CASES: &[Case] = &[
    Case {
        name: "names",
        options: "--job-name=a --account=physics --comment=mine --mail-type=END --mail-user=bob \
                  --nice=7 --wckey=w --profile=none --no-requeue --no-kill",
        compares: "Comment Requeue",
        shows: &["JobName=a", "Comment=mine", "MailUser=bob", "Nice=7", "Requeue=0"],
        ..CASE
    },
    Case {
        name: "printing",
        options: "--help --usage --version --quiet --verbose --parsable --wrap=false --wait \
                  --ignore-pbs\n#PBS -N b",
        shows: &["JobName=job.sh", "ended completed 0"],
        ..CASE
    },
    Case {
        name: "files",
        before: "mkdir d; echo in >d/in",
        options: "--chdir=d --input=in --output=out --error=err",
        script: "cat; echo failed >&2",
        shows: &["d/out:1:in", "d/err:1:failed"],
        ..CASE
    },
    Case {
        name: "times",
        options: "--time=19:30 --time-min=20 --begin=2020-01-01 --deadline=2099-01-01 --requeue \
                  --signal=USR1@1 --delay-boot=1",
        compares: "Deadline Requeue",
        shows: &["TimeLimit=00:20:00", "Deadline=2099-01-01", "JobState=COMPLETED"],
        ..CASE
    },
    Case {
        name: "inherited",
        before: "export A=1 B=2; ulimit -Sn 777",
        options: "--export=ALL,B=3 --propagate=NOFILE",
        script: "echo $A $B; ulimit -Sn",
        shows: &["1:1 3", "2:777"],
        ..CASE
    },
    Case {
        name: "variables",
        before: "export SBATCH_TIMELIMIT=7 SBATCH_ACCOUNT=physics SBATCH_MEM_PER_NODE=99",
        options: "-t 3 --mem-per-cpu=300",
        shows: &["TimeLimit=00:07:00", "Account=physics", "MinMemoryCPU=300M"],
        ..CASE
    },
    Case {
        name: "empty-values",
        options: r#"--constraint="" --partition="" --qos="" --nodelist="" --exclude="" --gres="""#,
        shows: &[],
        ..CASE
    },
    Case { name: "array", options: "--array=3 -o %a.out", shows: &["file 3.out"], ..CASE },
    Case {
        name: "dependency",
        options: "--dependency=singleton --kill-on-invalid-dep=yes -J single",
        shows: &["SLURM_JOB_DEPENDENCY=singleton"],
        ..CASE
    },
    Case { name: "held", options: "--hold", is_held: true, ..CASE },
    Case {
        name: "partitions",
        options: "--partition=full,batch",
        shows: &["Partition=batch", "JobState=COMPLETED"],
        ..CASE
    },
    Case {
        name: "hosts-named",
        options: "--nodelist=host2 --constraint=fast --licenses=tool --tmp=1 --contiguous \
                  --switches=1 --oversubscribe --mincpus=2 --gres=gpu:0",
        compares: "NodeList Switches",
        shows: &["NodeList=host2", "Features=fast", "Licenses=tool", "JobState=COMPLETED"],
        ..CASE
    },
    Case {
        name: "hosts-excluded",
        options: "--exclude=host1",
        compares: "NodeList",
        shows: &["NodeList=host2"],
        ..CASE
    },
    Case {
        name: "hosts-added",
        options: "--nodes=2 --nodelist=host2",
        shows: &["NumNodes=2"],
        ..CASE
    },
    Case {
        name: "shape-uneven",
        options: "--nodes=2 --ntasks=7 --distribution=cyclic",
        shows: &["NumTasks=7", "SLURM_TASKS_PER_NODE=4,3"],
        ..CASE
    },
    Case {
        name: "shape-exclusive",
        options: "--nodes=2 --exclusive",
        shows: &["SLURM_JOB_CPUS_PER_NODE=4(x2)"],
        ..CASE
    },
    Case {
        name: "shape-range",
        options: "--nodes=1-2 --use-min-nodes --ntasks-per-node=2",
        shows: &["NumNodes=1"],
        ..CASE
    },
    Case {
        name: "shape-spread",
        options: "--ntasks=8 --spread-job --mem=300",
        shows: &["NumNodes=2", "MinMemoryNode=300M"],
        ..CASE
    },
    Case {
        name: "shape-overcommitted",
        options: "--nodes=1 --ntasks=64 --overcommit",
        shows: &["NumTasks=64", "JobState=COMPLETED"],
        ..CASE
    },
    Case {
        name: "shape-memory-per-thread",
        options: "--cpus-per-task=2 --mem-per-cpu=300 --ntasks-per-core=1",
        shows: &["MinMemoryCPU=300M", "JobState=COMPLETED"],
        ..CASE
    },
    Case {
        name: "shape-sockets",
        options: "--sockets-per-node=1 --cores-per-socket=2 --threads-per-core=1 \
                  --ntasks-per-socket=2",
        shows: &["ReqB:S:C:T=0:0:2:1", "JobState=COMPLETED"],
        ..CASE
    },
    Case {
        name: "shape-extra",
        options: "--extra-node-info=1:1:1",
        shows: &["ReqB:S:C:T=0:0:1:1"],
        ..CASE
    },
    Case {
        name: "shape-hint",
        options: "--hint=nomultithread -N1 -n2",
        shows: &["NumCPUs=4"],
        ..CASE
    },
    Case {
        name: "gpus-over-nodes",
        options: "--nodes=2 --gpus=2 --cpus-per-gpu=2 --mem-per-gpu=100 --gpu-bind=closest",
        compares: "CpusPerTres MemPerTres TresBind",
        shows: &["NumNodes=2", "SLURM_GPUS=2", "JobState=COMPLETED"],
        works: NEEDS_BARE_METAL,
        ..CASE
    },
    Case {
        name: "gpus-generic",
        options: "--gres=gpu:1 --gres-flags=disable-binding --gpu-freq=low",
        compares: "TresFreq",
        works: NEEDS_BARE_METAL,
        ..CASE
    },
    Case { name: "gpus-per-node", options: "--gpus-per-node=1", works: NEEDS_BARE_METAL, ..CASE },
    Case {
        name: "gpus-per-socket",
        options: "--gpus-per-socket=1 --sockets-per-node=1",
        compares: "TresPerSocket",
        works: NEEDS_BARE_METAL,
        ..CASE
    },
    Case {
        name: "gpus-per-task",
        options: "--gpus-per-task=2 -n2",
        shows: &["NumNodes=2", "JobState=COMPLETED"],
        works: NEEDS_BARE_METAL,
        ..CASE
    },
    Case { name: "memory-bound", options: "--mem-bind=none", works: NEEDS_BARE_METAL, ..CASE },
    Case { name: "network", options: "--network=a", works: NEEDS_BARE_METAL, ..CASE },
    Case { name: "burst-buffer", options: "--bb=a", works: NEEDS_BARE_METAL, shows: &[], ..CASE },
    doubtful("cluster-constraint", "--cluster-constraint=a"),
    doubtful("core-spec", "--core-spec=1"),
    doubtful("cpu-freq", "--cpu-freq=Performance"),
    doubtful("login", "--get-user-env"),
    doubtful("mcs-label", "--mcs-label=a"),
    doubtful("oom-kill-step", "--oom-kill-step=1"),
    doubtful("ports", "--resv-ports=1"),
    doubtful("power", "--power=level"),
    doubtful("priority", "--priority=1"),
    doubtful("qos", "--qos=normal"),
    doubtful("reboot", "--reboot"),
    doubtful("reservation", "--reservation=absent"),
    doubtful("thread-spec", "--thread-spec=1"),
    doubtful("tres", "--tres-per-task=cpu=2 --tres-bind=gres/gpu:none"),
    refused("refused-bbf", "--bbf=f", NO_FILES),
    refused("refused-clusters", "--clusters=other", Works::Nowhere("runs at the site")),
    refused("refused-container", "--container=/c --container-id=c", Works::Nowhere("--image")),
    refused("refused-export-file", "--export-file=f", NO_FILES),
    refused("refused-nodefile", "--nodefile=f", NO_FILES),
    refused("refused-user", "--uid=0 --gid=0", Works::Nowhere("runs as its submitter")),
];

fn long_options(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '-');
    words.filter(|word| word.starts_with("--") && word.len() > 2)
}

#[test]
fn every_option_that_sbatch_lists_has_a_case() {
    // It lists some only where tasks can be bound.
    let directory = tempfile::tempdir().unwrap();
    let conf = directory.path().join("slurm.conf");
    fs::write(&conf, "ClusterName=x\nSlurmctldHost=localhost\nTaskPlugin=task/affinity\n").unwrap();
    let help = run(Command::new("sbatch").env("SLURM_CONF", conf).arg("--help"), b"").text();
    let covered = Vec::from_iter(CASES.iter().flat_map(|case| long_options(case.options)));
    let missing = Vec::from_iter(long_options(&help).filter(|option| !covered.contains(option)));
    assert!(long_options(&help).any(|option| option == "--hint"), "{help}");
    assert_eq!(missing, [""; 0]);
}

#[test]
#[ignore = "long"]
fn on_bare_metal_every_option_does_what_it_does_under_sbatch_or_is_refused() {
    super::compare(CASES.iter(), equip, &[Way::BareMetal]);
}

#[test]
#[ignore = "long"]
fn in_a_vm_every_option_does_what_it_does_under_sbatch_or_is_refused() {
    super::compare(CASES.iter(), equip, &[Way::Direct]);
}

#[test]
#[ignore = "long"]
fn through_the_plugin_every_option_does_in_a_vm_what_it_does_without() {
    super::compare(CASES.iter(), equip, &[Way::PluginVm]);
}

fn equip(site: &Sandbox) {
    let edit = |file: &str, old: &str, new: &str| {
        let path = site.dir().join("etc").join(file);
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains(old), "{file} has no {old}");
        fs::write(path, text.replace(old, new)).unwrap();
    };
    let node = "ThreadsPerCore=2 Features=fast TmpDisk=1";
    edit("slurm/slurm.conf", "ThreadsPerCore=1", node);
    let more = "Licenses=tool:9\nPartitionName=full Nodes=host1 State=DOWN\nNodeSet=";
    edit("slurm/slurm.conf", "NodeSet=", more);
    edit("topcluster/master.toml", r#"["batch"]"#, r#"["batch", "full"]"#);

    let daemons = ["slurmctld", "host1-slurmd", "host2-slurmd", "master"];
    daemons.iter().for_each(|daemon| site.kill(daemon));
    daemons.iter().for_each(|daemon| site.revive(daemon));
    wait_until("the master to see the threads", || {
        site.root().topcluster(&["nodes", "--json"]).stdout.matches(r#""cores":4"#).count() == 2
    });
    site.await_master();
}
