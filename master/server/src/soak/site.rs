//! A simulated site whose users, applications and images keep changing, and where things go wrong.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use topcluster_addl::Bundle;
use topcluster_control::{Command, Dependencies, Receipt, Reply, SiteSecret, Submit, Submitter};
use topcluster_engine::{HostFacts, HostId};
use topcluster_model::{Image, JobEnd, RunMode, SchedulerError, Shape, Software};
use topcluster_simulation::{Host, Mishap, Simulation, Store};

use super::driver::Driver;
use crate::config::Config;

const HOSTS: u32 = 8;
const GUEST_OS: &str = "debian-13";
/// On average between two jobs, so that a million take 231 days.
const GAP: Duration = Duration::from_secs(20);
/// After so many jobs, a new one comes and the oldest goes.
const JOBS_PER_USER: u64 = 100;
const JOBS_PER_APPLICATION: u64 = 500;
const JOBS_PER_REVISION: u64 = 5000;
const USERS_AT_ONCE: u64 = 12;
const APPLICATIONS_AT_ONCE: u64 = 6;
const JOBS_PER_FAULT: u64 = 50;
/// A master commits more often, but writes the same records in the end.
const JOBS_PER_COMMIT: u64 = 100;
const MEMBERS: u64 = 10;

pub(super) struct Site {
    pub(super) simulation: Simulation<Driver>,
    rng: Rng,
    pub(super) jobs: u64,
}

fn host() -> Host {
    let image = Image {
        name: GUEST_OS.into(),
        os: GUEST_OS.into(),
        revision: "0".into(),
        mode: RunMode::Direct,
        shared: false,
        lends_kernel: true,
        is_resizable: true,
        groups: Vec::new(),
    };
    let facts = json!({
        "os": "debian-12", "architecture": "x86_64", "microarchitecture": "x86-64-v3",
        "preinstalled": [], "installs": true, "accelerator": "kvm", "images": [image], "image_port": 1,
    });
    Host::new(serde_json::from_value::<HostFacts>(facts).unwrap(), 4, 16_000)
}

impl Site {
    pub(super) fn new(config: &Config, driver: Driver) -> Self {
        let scheduler = crate::scheduling::driver(config).unwrap();
        let mut core = config.for_control(SiteSecret::new([7; 64]), &*scheduler).unwrap();
        (core.probes, core.engine.poll_interval) = (None, Some(Duration::from_secs(120)));
        let hosts = (0..HOSTS).map(|_| host()).collect();
        let simulation = Simulation::new(core, hosts, Some(Store::default()), driver);
        let mut site = Self { simulation, rng: Rng::with_seed(1), jobs: 0 };
        (0..APPLICATIONS_AT_ONCE).for_each(|number| site.offer(number));
        site
    }

    fn offer(&mut self, number: u64) {
        let text = format!(
            r#"<top name="app{number}" version="1"><action name="deploy"><run>true</run></action></top>"#
        );
        let bundle = Box::new(Bundle::of_text("app.addl", &text).unwrap());
        self.simulation.command(Command::AddApplication(bundle)).unwrap();
    }

    fn wait(&mut self, span: Duration) {
        let (end, site) = (self.simulation.now() + span, &mut self.simulation);
        loop {
            while site.step() {}
            if site.now() >= end {
                return;
            }
            site.advance_to(site.next_time().map_or(end, |next| next.min(end)));
        }
    }

    pub(super) fn run_until(&mut self, jobs: u64) {
        while self.jobs < jobs {
            for _ in 0..self.submit() {
                self.jobs += 1;
                self.change_with_time();
                let gap = GAP.mul_f64(2.0 * self.rng.f64());
                self.wait(gap);
            }
        }
    }

    /// Returns how many jobs it has made.
    fn submit(&mut self) -> u64 {
        let rng = &mut self.rng;
        let owner = format!("user{}", self.jobs / JOBS_PER_USER + rng.u64(..USERS_AT_ONCE));
        let app =
            format!("app{}", self.jobs / JOBS_PER_APPLICATION + rng.u64(..APPLICATIONS_AT_ONCE));
        let os = (rng.u8(..3) == 0).then_some(GUEST_OS);
        let (options, jobs) = match rng.u8(..100) {
            0..5 => {
                self.simulation.sbatch(owner.into(), Software::new(os, []), Shape::Cores(1), 500);
                return 1;
            }
            5 => (format!("--array=1-{MEMBERS} --app={app}"), MEMBERS),
            6 => ("--hold".into(), 1),
            7..9 => (format!("--image=docker://{owner}"), 1),
            9..14 => (format!("--nodes=2 --app={app}"), 1),
            14..50 => (format!("--app={app}"), 1),
            _ => (String::new(), 1),
        };
        let script = format!("#!/bin/sh\n#SBATCH -t 20 -J job{} {options}\ntrue\n", self.jobs);
        let os = os.filter(|_| !options.contains("--image"));
        let source = json!({"script": script, "os": os}).to_string();
        let submit = Submit {
            submitter: Submitter { name: owner.into(), groups: Vec::new() },
            document: Arc::new(topcluster_jsdl::read(source.as_bytes()).unwrap()),
            source: source.into(),
            held: false,
            max_running: None,
            dependencies: Dependencies::default(),
            size: None,
            receipt: Some(Receipt { key: self.jobs.to_string(), digest: String::new() }),
        };
        let reply = self.simulation.command(Command::Submit(Box::new(submit))).unwrap();
        if let (Reply::Accepted(accepted), "--hold") = (reply, &*options) {
            self.simulation.command(Command::Cancel(accepted.id)).unwrap();
        }
        jobs
    }

    fn change_with_time(&mut self) {
        let jobs = self.jobs;
        if jobs.is_multiple_of(JOBS_PER_APPLICATION) {
            let oldest = jobs / JOBS_PER_APPLICATION - 1;
            self.offer(oldest + APPLICATIONS_AT_ONCE);
            let (name, version) = (format!("app{oldest}"), "1".into());
            self.simulation.command(Command::RemoveApplication { name, version }).unwrap();
        }
        if jobs.is_multiple_of(JOBS_PER_REVISION) {
            for id in 0..HOSTS {
                self.simulation.hosts[id as usize].facts.images[0].revision =
                    jobs.to_string().into();
                self.simulation.greet_again(HostId(id));
            }
        }
        match jobs % JOBS_PER_FAULT {
            0 => self.disturb(),
            5 => self.mend(),
            _ => {}
        }
        if jobs.is_multiple_of(JOBS_PER_COMMIT) {
            self.commit();
        }
    }

    fn disturb(&mut self) {
        let Self { simulation: site, rng, .. } = self;
        let host = HostId(rng.u32(..HOSTS));
        let running = site.scheduler.placeholders.iter().filter(|(_, it)| !it.shares().is_empty());
        let mark = running.map(|(mark, _)| *mark).max();
        let vm = site.hosts[host.0 as usize].guests.keys().next().copied();
        let full = SchedulerError::QueueFull { reason: "it is full".into() };
        match (rng.u8(..9), mark, vm) {
            (0, ..) => site.crash(host),
            (1, ..) => site.isolate(host),
            (2, _, Some(vm)) => site.crash_vm(host, vm),
            (3, Some(mark), _) => site.end_placeholder(mark, JobEnd::Preempted),
            (4, Some(mark), _) => site.requeue(mark),
            (5, ..) => site.scheduler.mishaps.push_back(Mishap::Fails(full)),
            (6, ..) => site.scheduler.mishaps.push_back(Mishap::Unanswered(GAP)),
            (7, ..) => site.scheduler.is_down = true,
            _ => site.disconnect(host),
        }
    }

    fn mend(&mut self) {
        self.simulation.scheduler.is_down = false;
        self.simulation.connect_all();
    }

    /// The simulation's own archive keeps only what is open, so that it is not measured as the core's.
    fn commit(&mut self) {
        let site = &mut self.simulation;
        site.behaviour.is_commit_due = true;
        site.flush();
        let store = site.store.as_mut().unwrap();
        for id in site.behaviour.ended.drain(..) {
            store.submissions.remove(&id);
            store.sources.remove(&id);
        }
        (store.jobs, store.arrays, store.terms, store.bundles) = Default::default();
    }

    /// Lets every job end, so that figures do not depend on how many are open.
    pub(super) fn drain(&mut self) {
        self.mend();
        self.wait(Duration::from_secs(2 * 3600));
        self.commit();
        let control = self.simulation.control();
        assert_eq!(Vec::from_iter(control.all_listed().map(|job| job.id)), []);
        assert_eq!(control.engine().activity(), Default::default());
    }
}
