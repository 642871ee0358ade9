//! Random jobs and faults of every kind, from fixed seeds. `TOPCLUSTER_SEEDS=N` tries the first N,
//! and `TOPCLUSTER_SEEDS=N..M` those from N to before M.

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use fastrand::Rng;
use serde_json::json;
use topcluster_control::{Command, CommandError, Config, Outcome, ServiceKey};
use topcluster_engine::{CachePolicy, Demand, HostId, PoolBudget, Purpose, Room};
use topcluster_model::{JobEnd, JobId, SchedulerJobState, Shape, Software};
use topcluster_simulation::Mishap;

use crate::fixtures::*;
use crate::harness::{Harness, submitter};
use crate::invariants::Backup;
use crate::watcher::Heard;

const STEPS: usize = 2500;
const SERVICE: &str = "name = 'shop'
    traffic = { interval = '5s' }
    nodes = { min = 2, max = 2, wall_time = '1h' }
    component = [{ name = 'web', command = 'serve', rate_in = 10, load = 10 }]";

/// One seed's run.
struct Game {
    site: Harness,
    rng: Rng,
    backup: Option<Backup>,
}

trait Choose {
    fn one_in(&mut self, odds: usize) -> bool;
    fn any<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T>;

    fn of<T, const N: usize>(&mut self, items: [T; N]) -> T {
        self.any(items).unwrap()
    }
}

impl Choose for Rng {
    fn one_in(&mut self, odds: usize) -> bool {
        self.usize(..odds) == 0
    }

    fn any<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        self.choice(Vec::from_iter(items))
    }
}

fn random_site(rng: &mut Rng) -> Harness {
    let mut engine = config();
    engine.policy = rng.of([CachePolicy::Adaptive, CachePolicy::Value, CachePolicy::Lru]);
    engine.pool = PoolBudget {
        paused_memory_mib: rng.of([0, 1, 3, 8]) * VM_MIB,
        disk_mib: rng.of([500, 2500, 50_000]),
        max_vms: rng.of([0, 1, 3, 8]),
        images_mib: rng.of([0, 1500, 50_000]),
        expiry: rng.of([None, Some(secs(400))]),
    };
    engine.room_in_vm = Room { mib: rng.of([250, 4000]), apps: rng.of([2, 9]) };
    engine.room_on_host = engine.room_in_vm;
    engine.max_cores_per_vm = rng.of([None, Some(1)]);
    engine.max_pending_placeholders = rng.of([1, 3, 1000]);
    engine.keeps_builds = !rng.one_in(5);
    engine.lease = secs(rng.of([60, 300, 900]));
    let (max_jobs_per_user, max_open_members) = (rng.of([3, 100]), rng.of([2, 100]));
    let hosts = Vec::from_iter((0..rng.u32(1..=4)).map(|_| {
        let mut host = host_running(rng.of([HOST_OS, HOST_OS, GUEST_OS]), rng.of([2, 4]));
        host.facts.installs = !rng.one_in(4);
        host.facts.images[0].shared = rng.one_in(2);
        host.stores_builds = !rng.one_in(5);
        host
    }));
    let config = Config { engine, max_jobs_per_user, max_open_members, ..Config::default() };
    let mut site = Harness::with(config, hosts);
    site.behaviour.rng = Some(rng.fork());
    site
}

fn random_job(rng: &mut Rng) -> Demand {
    let mut demand =
        rng.of([job, vm_job, vm_job, registered_job])().by(rng.of(["alice", "alice", "bob"]));
    demand = match rng.u8(..5) {
        0 => demand.nodes(2, rng.of([1, 2])),
        1 => demand.shaped(Shape::Cores(rng.of([2, 3, 5]))),
        _ => demand,
    };
    demand = match rng.u8(..5) {
        0 => demand.with(app("mpi", 100)).with(app("blast", 100)),
        1 => demand.with(app("mpi", 100)),
        2 => demand.with(app("octave", 200)),
        3 => demand.with(app("bc", 10)),
        _ => demand,
    };
    if rng.one_in(5) {
        let digest = format!("docker://b@sha256:{}", "1".repeat(64));
        let plain = demand.needing(|needs| (needs.os, needs.stack) = Default::default());
        demand = plain.of_image(rng.of(["docker://a", &digest, &digest]));
    }
    demand = if rng.one_in(8) { demand.rooted() } else { demand };
    demand.memory_mib = rng.of([None, None, None, Some(3900)]);
    demand.rerunnable = !rng.one_in(4);
    demand.purpose = if rng.one_in(8) { Purpose::Prepare } else { Purpose::Payload };
    demand
}

impl Game {
    /// Gives a recent job or array, or one of its members.
    fn some_job(&mut self) -> Option<JobId> {
        let (id, terms) = self.rng.any(self.site.ledger.accepted.iter().rev().take(6))?;
        Some(JobId(id.0 + if self.rng.bool() { self.rng.u64(0..=terms.members) } else { 0 }))
    }

    fn random_script(&mut self) -> String {
        let others = [self.some_job(), self.some_job()];
        let (rng, mut options) = (&mut self.rng, Vec::new());
        options.push(format!("--job-name={}", rng.of(["a", "b"])));
        let limit = rng.of(["", "%1", "%2"]);
        options.extend(rng.bool().then(|| format!("--array=1-{}{limit}", rng.u8(2..9))));
        options.extend(
            ["--hold", "--no-requeue", "--time=10", "--resumable", "--resumable --nodes=2"]
                .map(String::from)
                .into_iter()
                .filter(|_| rng.one_in(5)),
        );
        let mut terms = Vec::from_iter(rng.one_in(5).then(|| "singleton".into()));
        for other in others.into_iter().flatten() {
            let kind = rng.of(["after", "afterany", "afterok", "afternotok", "aftercorr"]);
            terms.extend(rng.one_in(3).then(|| format!("{kind}:{other}")));
        }
        options.extend(
            (!terms.is_empty()).then(|| format!("--dependency={}", terms.join(rng.of([",", "?"])))),
        );
        let script = batch(
            &options.join(" "),
            rng.of(["", "", "echo $SLURM_ARRAY_JOB_ID", "echo $SLURM_JOB_ID"]),
        );
        json!({"script": script, "os": rng.of([None, Some(GUEST_OS)])}).to_string()
    }

    fn submit(&mut self) {
        let (owner, script) = (self.rng.of(["alice", "alice", "bob"]), self.random_script());
        let accepted = match self.rng.bool() {
            true => self.site.try_submit(random_job(&mut self.rng)),
            false => self.site.try_send(owner, &script),
        };
        if let Err(CommandError::TooManyJobs(most)) = accepted {
            let adopted = &self.site.behaviour.adopted - &self.site.behaviour.ended;
            assert!(self.site.ledger.open.len() + adopted.len() >= most, "refused below the limit");
        }
    }

    fn sbatch(&mut self) {
        let Self { site, rng, .. } = self;
        let software = Software::new(rng.of([None, Some(HOST_OS), Some(GUEST_OS)]), []);
        let shape = Shape::Cores(rng.u32(1..=2 * site.hosts.len().min(2) as u32));
        let mark =
            site.sbatch(rng.of(["alice", "bob"]).into(), software, shape, rng.of([500, 2000]));
        site.placeholder(mark).is_resumable = rng.bool();
    }

    /// None of these is a fault.
    fn call_for_a_checkpoint(&mut self) -> Option<()> {
        let Self { site, rng, .. } = self;
        let resumable = site.engine().allocations().filter(|alloc| alloc.saves.is_some());
        let alloc = rng.any(resumable.map(|alloc| alloc.id))?;
        let mut marks = site.scheduler.placeholders.iter();
        match marks.find(|(mark, it)| it.allocation(**mark) == alloc).filter(|_| rng.bool()) {
            Some((&mark, _)) => site.sound_alarm(mark, topcluster_model::SaveCause::Preemption),
            None => _ = site.try_tell(Command::Checkpoint(alloc.job)),
        }
        Some(())
    }

    fn rerun(&mut self) {
        if let Some(id) = self.some_job() {
            _ = self.site.try_rerun(id, self.rng.one_in(3));
        }
    }

    /// Each of these gives nothing if there was nothing of the chosen kind to disturb.
    fn disturb_a_host(&mut self) -> Option<()> {
        let Self { site, rng, .. } = self;
        let id = HostId(rng.u32(..site.hosts.len() as u32));
        let host = &mut site.hosts[id.0 as usize];
        let (node, vm, keeper) = (
            rng.any(host.nodes.keys().copied()),
            rng.any(host.guests.keys().copied()),
            rng.any(host.keepers.keys().copied()),
        );
        match rng.u8(..11) {
            0 | 1 => site.fail(id, node?, rng.bool()),
            2 => site.crash_vm(id, vm?),
            3 => site.end_keeper(id, keeper?),
            4 => {
                let image = rng.any(&mut host.facts.images)?;
                host.facts.kept_images.push(image.clone());
                image.revision = rng.of(["1", "2"]).into();
                site.greet_again(id);
            }
            5 | 6 => site.greet_again(id),
            7 | 8 => site.disconnect(id),
            9 => site.crash(id),
            _ => site.isolate(id),
        }
        Some(())
    }

    fn disturb_the_scheduler(&mut self) -> Option<()> {
        use JobEnd::{Cancelled, NodeFailed, OutOfMemory, Preempted, TimedOut};
        let Self { site, rng, .. } = self;
        let mark = rng.any(site.scheduler.placeholders.keys().copied());
        let late = Mishap::Unanswered(secs(rng.of([0, 3, 40])));
        match rng.u8(..8) {
            0 | 1 => site.scheduler.mishaps.push_back(rng.of([
                late,
                unanswered(),
                full("full"),
                refused("no"),
            ])),
            2 => site.scheduler.is_down = true,
            3 => {
                let (inner, _) = rng.any(site.scheduler.inner_jobs.values_mut())?;
                inner.state = SchedulerJobState::Ended(rng.of([Cancelled, NodeFailed]));
            }
            4 => {
                let may_requeue = site.placeholder(mark?).is_own()
                    || site.control().job(mark?.job)?.demand.rerunnable;
                site.requeue(mark.filter(|_| may_requeue)?);
            }
            5 => site.placeholder(mark?).is_preempted = true,
            _ => {
                site.end_placeholder(
                    mark?,
                    rng.of([Cancelled, NodeFailed, OutOfMemory, Preempted, TimedOut]),
                );
                site.scheduler.placeholders.remove(&mark.filter(|_| rng.one_in(4))?);
            }
        }
        Some(())
    }

    fn give_a_command(&mut self) -> Option<()> {
        let (job, Self { site, rng, .. }) = (self.some_job(), self);
        let vm = rng.any(site.engine().vms().map(|vm| vm.id));
        let command = match rng.u8(..10) {
            0 => Command::Cancel(*site.behaviour.adopted.last()?),
            1 | 2 => Command::Cancel(job?),
            3 => Command::CancelAll { ids: vec![job?], only_queued: true, by: "root".into() },
            4 | 5 => Command::Hold(job?),
            6 => Command::Pin(vm?, rng.bool()),
            7 => Command::Evict(vm?),
            8 => Command::Pause,
            9 if rng.one_in(4) => Command::Deploy(submitter("carol"), service(SERVICE)),
            _ => Command::ShareChecked { owner: "alice".into(), is_over: true },
        };
        site.forgive_restored();
        site.try_tell(command).ok().map(drop)
    }

    fn disturb_the_master(&mut self) -> Option<()> {
        match self.rng.u8(..8) {
            0 => self.site.restart(),
            1 => match self.backup.take() {
                Some(backup) => self.site.restore(backup),
                None => self.backup = Some(self.site.back_up()),
            },
            // This is long enough for deadlines and leases to run out on hosts that are away.
            2 => self.site.wait(secs(self.rng.of([20, 20, 350, 700]))),
            _ => self.give_a_command()?,
        }
        Some(())
    }

    fn mend(&mut self) {
        let Self { site, rng, .. } = self;
        let host = HostId(rng.u32(..site.hosts.len() as u32));
        site.connect(host);
        site.scheduler.is_down = false;
        site.unpause();
        if let Some(id) = rng.any(site.ledger.open.iter().copied()) {
            _ = site.try_tell(Command::Release(id));
        }
        site.resume_all(rng.one_in(4));
        if rng.one_in(8) {
            _ = site
                .try_tell(Command::Stop(ServiceKey { owner: "carol".into(), name: "shop".into() }));
        }
    }

    fn repeat_a_report(&mut self) {
        let heard = self.rng.any(self.site.behaviour.heard.iter().rev().take(40)).cloned();
        match heard {
            Some(Heard::Host(link, report)) => self.site.tell(Command::FromHost(link, report)),
            Some(Heard::Scheduler(report)) => self.site.tell(Command::FromScheduler(report)),
            None => {}
        }
    }

    /// On average, something goes wrong once in `calm` steps.
    fn play(seed: u64, calm: usize) -> Harness {
        let mut rng = Rng::with_seed(seed);
        let mut game = Self { site: random_site(&mut rng), rng, backup: None };
        let disturbances =
            [Self::disturb_a_host, Self::disturb_the_scheduler, Self::disturb_the_master];
        for _ in 0..STEPS {
            if game.rng.one_in(calm) {
                game.rng.of(disturbances)(&mut game);
            } else if game.rng.one_in(40) {
                game.mend();
            } else if game.rng.one_in(25) && game.site.ledger.open.len() < 6 {
                game.submit();
            } else if game.rng.one_in(200) {
                game.sbatch();
            } else if game.rng.one_in(20) {
                game.call_for_a_checkpoint();
            } else if game.rng.one_in(40) {
                game.rerun();
            } else if game.rng.one_in(30) {
                game.repeat_a_report();
            } else {
                game.site.step();
            }
        }
        finish(game.site)
    }
}

fn finish(mut site: Harness) -> Harness {
    site.scheduler.is_down = false;
    _ = site.try_tell(Command::Stop(ServiceKey { owner: "carol".into(), name: "shop".into() }));
    site.wait(secs(2400));
    // From its launch on, a job may be running on a host that is away, and so is left alone.
    for alloc in site.engine().allocations().filter(|it| it.had_hosts() && !it.launched) {
        assert!(site.now() - alloc.since < secs(1800), "{alloc:#?} keeps its hosts and waits");
    }
    site.connect_all();
    site.wait(secs(60));
    site.unpause();
    for id in site.ledger.open.clone() {
        _ = site.try_tell(Command::Release(id));
    }
    // A placeholder from after a backup is found only when its owner has a job again.
    ["alice", "bob"].into_iter().for_each(|owner| _ = site.try_submit(job().by(owner)));
    site.drain();
    site.restart();
    site
}

fn play(seed: u64, calm: usize) -> Harness {
    catch_unwind(|| Game::play(seed, calm)).unwrap_or_else(|_| panic!("seed {seed} fails"))
}

/// Returns the kinds of outcome that the jobs had.
fn play_seeds(calm: usize) -> BTreeSet<&'static str> {
    let text = std::env::var("TOPCLUSTER_SEEDS").unwrap_or_else(|_| "15".into());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let jobs =
        seeds.flat_map(|seed| std::mem::take(&mut play(seed, calm).store().jobs).into_values());
    let kinds = jobs.map(|job| match &job.end().unwrap().outcome {
        Outcome::Exited(_) | Outcome::Prepared => "done",
        Outcome::Failed(reason) if reason.contains("depends on") => "done",
        Outcome::Cancelled if job.array.is_some() => "done",
        Outcome::Cancelled => "cancelled",
        Outcome::Failed(reason) => {
            assert!(!["it may not start now", "its placeholder has ended"].contains(&&**reason));
            "failed"
        }
    });
    kinds.collect()
}

#[test]
fn without_faults_every_job_runs_in_any_order_of_events() {
    assert_eq!(play_seeds(usize::MAX), ["done"].into());
}

#[test]
fn the_invariants_hold_under_occasional_faults() {
    assert_eq!(play_seeds(80), ["cancelled", "done", "failed"].into());
}

#[test]
fn the_invariants_hold_under_constant_faults() {
    assert_eq!(play_seeds(12), ["cancelled", "done", "failed"].into());
}

/// `TOPCLUSTER_CHAOS_JOBS=100000` is the long run.
#[test]
fn under_a_mix_of_faults_no_job_is_lost_none_is_alive_twice_and_nothing_leaks() {
    let wanted = std::env::var("TOPCLUSTER_CHAOS_JOBS").map_or(500, |jobs| jobs.parse().unwrap());
    let (mut jobs, mut requeues, mut seeds) = (0, 0, 1_000_000..);
    while jobs < wanted {
        let ended = std::mem::take(&mut play(seeds.next().unwrap(), 30).store().jobs);
        jobs += ended.len();
        requeues += ended.values().map(|job| job.faults.len()).sum::<usize>();
    }
    assert!(requeues > 0);
    println!("{jobs} jobs ended, with {requeues} requeues");
}
