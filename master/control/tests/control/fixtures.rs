//! The hosts, applications and jobs that tests are made of.

use std::sync::Arc;
use std::time::Duration;

use topcluster_addl::Platform;
use topcluster_control::Job;
use topcluster_engine::{App, Config, Demand, HostFacts, Needs, Node, Purpose};
use topcluster_model::{Hardware, Image, InstallMethod, Obtained, RunMode, SchedulerError, Shape};
use topcluster_services::Service;
use topcluster_simulation::{Host, Mishap, Work};

pub(crate) const MAX_WALL_TIME: Duration = Duration::from_secs(7200);
/// What hosts run. Its image is `registered`.
pub(crate) const HOST_OS: &str = "debian-12";
/// What only a VM can give. Its image is `direct`.
pub(crate) const GUEST_OS: &str = "debian-13";
/// Of a one-core VM under [`config`].
pub(crate) const VM_MIB: u64 = 1000;

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn config() -> Config {
    let mut config = Config {
        registers_guests: true,
        forgets_starts_for: secs(7),
        default_memory_per_core_mib: 800,
        guest_overhead_mib: 200,
        hypervisor_overhead_mib: 100,
        ..Config::default()
    };
    config.pool.paused_memory_mib = 8 * VM_MIB;
    config
}

pub(crate) fn host(cores: u32) -> Host {
    let image = |os: &str, mode| Image {
        name: os.into(),
        os: os.into(),
        revision: "1".into(),
        mode,
        shared: false,
        lends_kernel: true,
        is_resizable: true,
        groups: Vec::new(),
    };
    let facts = HostFacts {
        address: None,
        os: HOST_OS.into(),
        architecture: "x86_64".into(),
        microarchitecture: "x86-64-v3".into(),
        preinstalled: Vec::new(),
        installs: true,
        accelerator: Some("kvm".into()),
        images: vec![image(HOST_OS, RunMode::Registered), image(GUEST_OS, RunMode::Direct)],
        lacks_bridge: false,
        image_port: Some(1),
        kept_images: Vec::new(),
        hardware: Hardware {
            cpu: vec!["new".into(), "old".into()],
            pc: vec!["pc".into()],
            q35: vec!["q35".into()],
        },
    };
    let mut host = Host::new(facts, cores, 4000 * u64::from(cores));
    host.overlay_mib = 10;
    host
}

pub(crate) fn host_running(os: &str, cores: u32) -> Host {
    let mut host = host(cores);
    host.facts.os = os.into();
    host
}

/// Its digest is its name, and it installs anywhere.
pub(crate) fn app(name: &str, size_mib: u64) -> App {
    let platform = |os: &str| Platform { os: os.into(), architecture: "x86_64".into() };
    let platforms = vec![platform(HOST_OS), platform(GUEST_OS)];
    App {
        digest: name.into(),
        label: format!("{name}/1").into(),
        requires: Vec::new(),
        is_named_dependency: false,
        size_mib,
        compiles: false,
        unprivileged_platforms: platforms.clone(),
        platforms,
    }
}

/// One core for Alice, anywhere.
pub(crate) fn job() -> Demand {
    Demand {
        owner: "alice".into(),
        purpose: Purpose::Payload,
        shape: Shape::Nodes { nodes: 1, cores_each: 1 },
        open_shape: None,
        memory_mib: None,
        wall_time: None,
        exclusive: false,
        rerunnable: true,
        needs: Arc::default(),
        lane: "alice".into(),
        is_batch_job: false,
        resumable: None,
    }
}

pub(crate) fn script(demand: Demand, seconds: u64) -> Demand {
    Demand { is_batch_job: true, wall_time: Some(secs(seconds)), ..demand }
}

pub(crate) fn vm_job() -> Demand {
    job().on(GUEST_OS)
}

pub(crate) fn registered_job() -> Demand {
    job().on(HOST_OS).in_vms()
}

pub(crate) trait Vary: Sized {
    fn needing(self, change: impl FnOnce(&mut Needs)) -> Self;
    fn by(self, owner: &str) -> Self;
    fn shaped(self, shape: Shape) -> Self;

    fn on(self, os: &str) -> Self {
        self.needing(|needs| needs.os = Some(os.into()))
    }

    fn of_image(self, image: &str) -> Self {
        self.in_vms().needing(|needs| needs.image = Some(image.parse().unwrap()))
    }

    fn rooted(self) -> Self {
        self.in_vms().needing(|needs| needs.root = true)
    }

    fn in_vms(self) -> Self {
        self.needing(|needs| needs.node_kind = Some(topcluster_model::NodeKind::Virtual))
    }

    fn at(self, host: &str) -> Self {
        self.needing(|needs| needs.hosts = Some(vec![host.into()]))
    }

    /// Each application requires those that were added before it.
    fn with(self, mut app: App) -> Self {
        self.needing(|needs| {
            app.requires = needs.stack.iter().map(|app| app.digest.clone()).collect();
            needs.stack.push(app);
        })
    }

    fn nodes(self, nodes: u32, cores_each: u32) -> Self {
        self.shaped(Shape::Nodes { nodes, cores_each })
    }
}

impl Vary for Demand {
    fn needing(mut self, change: impl FnOnce(&mut Needs)) -> Self {
        change(Arc::make_mut(&mut self.needs));
        self
    }

    fn by(self, owner: &str) -> Self {
        Self { owner: owner.into(), lane: owner.into(), ..self }
    }

    fn shaped(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }
}

/// A script with these options for `sbatch`.
pub(crate) fn batch(options: &str, body: &str) -> String {
    format!("#!/bin/sh\n#SBATCH {options}\ntrue\n{body}\n")
}

pub(crate) fn service(text: &str) -> Box<Service> {
    Box::new(Service::parse(text.as_bytes()).unwrap())
}

pub(crate) fn full(reason: &str) -> Mishap {
    Mishap::Fails(SchedulerError::QueueFull { reason: reason.into() })
}

pub(crate) fn refused(reason: &str) -> Mishap {
    Mishap::Fails(SchedulerError::Refused { reason: reason.into() })
}

pub(crate) fn unanswered() -> Mishap {
    Mishap::Fails(SchedulerError::Unanswered { reason: "it timed out".into() })
}

pub(crate) fn is_install(work: &Work) -> bool {
    matches!(work, Work::Install(..))
}

pub(crate) fn is_run(work: &Work) -> bool {
    matches!(work, Work::Run(_))
}

/// Where a job that has ended ran.
pub(crate) fn nodes(job: &Job) -> &[Node] {
    &job.end().unwrap().run.nodes
}

/// How each node was obtained, by rank. A physical node was not.
pub(crate) fn obtained(job: &Job) -> Vec<Option<Obtained>> {
    nodes(job).iter().map(|node| node.obtained).collect()
}

/// How all that the job lacked was installed, by rank.
pub(crate) fn methods(job: &Job) -> Vec<InstallMethod> {
    nodes(job).iter().flat_map(|node| &node.installed).map(|(_, method)| *method).collect()
}
