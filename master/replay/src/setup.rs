//! A scenario under one model, in the engine's terms: its configuration, hosts and demands.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use topcluster_addl::Platform;
use topcluster_engine::{App, CachePolicy, Config, Demand, HostFacts, Needs, Purpose, Resumable};
use topcluster_model::{BaseImage, Baseline, Hardware, Image, Name, NodeKind, RunMode, Shape};
use topcluster_simulation::Host;

use crate::scenario::{Cache, HostGroup};
use crate::workload::{JobNeeds, Requirements};
use crate::{Model, Scenario, Trace};

const ARCHITECTURE: &str = "x86_64";
const REVISION: &str = "1";
/// Memory is not simulated, so a host has more than any job could ask.
const AMPLE_MEMORY_MIB: u64 = 1 << 48;

pub(crate) fn seconds(value: f64) -> Duration {
    Duration::from_micros((value * 1e6).round() as u64)
}

/// Everything that one simulation starts from.
#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub(crate) trace: &'a Trace,
    pub(crate) scenario: &'a Scenario,
    pub(crate) requirements: &'a Requirements,
    pub(crate) cache: &'a Cache,
    pub(crate) model: Model,
    pub(crate) seed: u32,
}

impl Setup<'_> {
    /// The engine gets only what an admin could configure. It learns the costs as a master does.
    pub(crate) fn config(&self) -> Config {
        let (cache, vms) = (self.cache, &self.scenario.vms);
        let mut config = Config { poll_interval: None, ..Config::default() };
        config.policy = cache.policy;
        config.max_cores_per_vm = vms.max_cores.map(|cores| cores.0);
        config.default_memory_per_core_mib = vms.memory_per_core_mib.0.into();
        (config.costs.vm_slowdown, config.max_patience) = (vms.slowdown.0, vms.max_patience);
        let Config { pool, room_on_host, room_in_vm, .. } = &mut config;
        pool.max_vms = cache.vms_per_host.unwrap_or(pool.max_vms);
        pool.disk_mib = cache.pool_disk_mib.unwrap_or(pool.disk_mib);
        pool.paused_memory_mib = cache.paused_memory_mib;
        let all_mib: u64 = self.requirements.packages.iter().map(|package| package.size_mib).sum();
        let share = cache.room_on_host_share.as_ref().map(|share| share.get_ref().0);
        let share_mib = share.map(|share| (share * all_mib as f64) as u64);
        room_on_host.mib = cache.room_on_host_mib.or(share_mib).unwrap_or(room_on_host.mib);
        room_in_vm.mib = cache.room_in_vm_mib.unwrap_or(room_in_vm.mib);
        room_in_vm.apps = cache.applications_per_vm.map_or(usize::MAX, |count| count.0 as usize);
        match self.model {
            Model::Ideal | Model::Physical => {
                (config.placeholder_padding, config.max_patience) = Default::default()
            }
            Model::Paper => {
                (config.policy, config.max_patience) = (CachePolicy::Value, Duration::ZERO)
            }
            Model::Virtual | Model::Hybrid | Model::Resumable | Model::Live => {}
        }
        config
    }

    pub(crate) fn hosts(&self) -> Vec<Host> {
        let systems = Vec::from_iter(self.scenario.systems());
        let hosts = (0..).zip(self.scenario.each_host()).map(|(host, group)| {
            Host::new(self.facts(host, group, &systems), group.cores.0, AMPLE_MEMORY_MIB)
        });
        hosts.collect()
    }

    fn facts(&self, host: u32, group: &HostGroup, systems: &[&str]) -> HostFacts {
        let image = |os: &&str| Image {
            name: (*os).into(),
            os: (*os).into(),
            revision: REVISION.into(),
            mode: RunMode::Direct,
            groups: Vec::new(),
            shared: self.scenario.vms.shared,
            lends_kernel: false,
            is_resizable: true,
        };
        let has_image = |os: &&&str| {
            self.model.deploys()
                && group.images.as_ref().is_none_or(|images| images.iter().any(|it| it == **os))
        };
        let images: Vec<_> = systems.iter().filter(has_image).map(image).collect();
        let packages = self.requirements.packages.iter();
        let preinstalled = packages.filter(|package| package.is_preinstalled_on(host));
        let of_group = group.preinstalled.iter().map(|name| name.get_ref());
        let preinstalled = preinstalled.map(|package| &package.name).chain(of_group).unique();
        HostFacts {
            address: None,
            os: group.os.as_str().into(),
            architecture: ARCHITECTURE.into(),
            microarchitecture: ARCHITECTURE.into(),
            preinstalled: preinstalled.map(|name| name.as_str().into()).collect(),
            installs: group.installs && self.model.deploys(),
            accelerator: (!images.is_empty()).then(|| "kvm".into()),
            images,
            lacks_bridge: false,
            image_port: None,
            kept_images: Vec::new(),
            hardware: match self.model {
                Model::Resumable => hardware(vec![ARCHITECTURE.into()]),
                _ => Hardware::default(),
            },
        }
    }

    /// The same job as a resumable one, if the model makes it so.
    pub(crate) fn resumable(&self, demand: &Demand) -> Option<Demand> {
        let is_long = demand.wall_time.is_none_or(|time| time >= self.scenario.jobs.resumable_from);
        if self.model != Model::Resumable || !is_long {
            return None;
        }
        let os = demand.needs.os.as_deref().or(self.scenario.systems().first().copied())?;
        let baseline = Some(Baseline {
            hardware: hardware(ARCHITECTURE.into()),
            image: BaseImage::new(os, REVISION),
        });
        let needs =
            Needs { node_kind: Some(NodeKind::Virtual), baseline, ..(*demand.needs).clone() };
        let resumable = Resumable::new(
            Duration::from_secs(topcluster_model::clock::MAX_WALL_SECONDS),
            Default::default(),
        );
        Some(Demand {
            needs: Arc::new(needs),
            resumable: Some(Arc::new(resumable)),
            ..demand.clone()
        })
    }

    fn needs(&self, wish: JobNeeds) -> Needs {
        let platform = |os: &str| Platform { os: os.into(), architecture: ARCHITECTURE.into() };
        let platforms: Vec<_> = self.scenario.systems().into_iter().map(platform).collect();
        let app = self.requirements.package(wish).map(|package| App {
            digest: package.name.as_str().into(),
            label: package.name.as_str().into(),
            requires: Vec::new(),
            is_named_dependency: false,
            size_mib: package.size_mib,
            compiles: true,
            unprivileged_platforms: platforms.clone(),
            platforms,
        });
        Needs {
            os: self.requirements.system(wish).map(Into::into),
            node_kind: (self.model == Model::Virtual).then_some(NodeKind::Virtual),
            stack: app.into_iter().collect(),
            ..Needs::default()
        }
    }
}

/// All hosts are of one kind.
fn hardware<T: Clone>(each: T) -> Hardware<T> {
    Hardware { cpu: each.clone(), pc: each.clone(), q35: each }
}

/// Makes jobs' demands, sharing what they have in common.
pub(crate) struct Demands {
    owners: Vec<Name>,
    needs: FxHashMap<JobNeeds, Arc<Needs>>,
}

impl Demands {
    pub(crate) fn new(trace: &Trace) -> Self {
        let owners = trace.users.iter().map(|name| name.as_str().into()).collect();
        Self { owners, needs: FxHashMap::default() }
    }

    pub(crate) fn of(&mut self, setup: &Setup<'_>, index: usize) -> Demand {
        let job = &setup.trace.jobs[index];
        let wish = match setup.model {
            Model::Ideal => JobNeeds::default(),
            _ => setup.requirements.by_job[index],
        };
        Demand {
            owner: self.owners[job.user as usize].clone(),
            purpose: Purpose::Payload,
            shape: Shape::Cores(job.cores),
            open_shape: None,
            memory_mib: None,
            wall_time: job.requested.map(seconds),
            exclusive: false,
            // The simulated scheduler has no limits, and keeps the order of the log.
            lane: Name::default(),
            is_batch_job: false,
            rerunnable: true,
            resumable: None,
            needs: self.needs.entry(wish).or_insert_with(|| Arc::new(setup.needs(wish))).clone(),
        }
    }
}
