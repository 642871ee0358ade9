//! Random jobs and faults of every kind, from fixed seeds. `TOPCLUSTER_SEEDS=N` tries the first N,
//! and `TOPCLUSTER_SEEDS=N..M` those from N to before M.

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use topcluster_engine::{
    Action, CachePolicy, Demand, Ending, Event, Phase, PoolBudget, Purpose, Room, SubmitFailure,
};
use topcluster_model::{HoldEnd, Shape};

use crate::fixtures::{
    GUEST_OS, HOST_OS, VM_MIB, Vary, app, config, host_running, job, registered_job, secs, vm_job,
};
use crate::site::{Mishap, Site};

const STEPS: usize = 1500;

/// SplitMix64, so that a seed means the same run for ever.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    fn any<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len())))
    }

    fn of<T, const N: usize>(&mut self, items: [T; N]) -> T {
        self.any(items).unwrap()
    }
}

fn random_site(dice: &mut Dice) -> Site {
    let mut config = config();
    config.policy = dice.of([CachePolicy::Adaptive, CachePolicy::Value, CachePolicy::Lru]);
    config.pool = PoolBudget {
        paused_memory_mib: dice.of([0, 1, 3, 8]) * VM_MIB,
        disk_mib: dice.of([500, 2500, 50_000]),
        max_vms: dice.of([0, 1, 3, 8]),
        expiry: dice.of([None, Some(secs(400))]),
    };
    config.room_in_vm = Room { mib: dice.of([250, 4000]), apps: dice.of([2, 9]) };
    config.room_on_host = config.room_in_vm;
    config.max_cores_per_vm = dice.of([None, Some(1)]);
    config.max_pending_holds = dice.of([1, 3, 1000]);
    config.keeps_builds = !dice.one_in(5);
    config.lease = secs(dice.of([60, 300, 900]));
    let hosts = (0..dice.of([1, 2, 3, 4])).map(|_| {
        let mut host = host_running(dice.of([HOST_OS, HOST_OS, GUEST_OS]), dice.of([2, 4]));
        host.facts.installs = !dice.one_in(4);
        host.facts.images[0].shared = dice.one_in(2);
        host.stores_builds = !dice.one_in(5);
        host
    });
    Site::new(config, hosts.collect::<Vec<_>>())
}

fn random_job(dice: &mut Dice) -> Demand {
    let mut demand =
        dice.of([job, vm_job, vm_job, registered_job])().by(dice.of(["alice", "alice", "bob"]));
    demand = match dice.below(5) {
        0 => demand.nodes(2, dice.of([1, 2])),
        1 => demand.shaped(Shape::Cores(dice.of([2, 3, 5]))),
        _ => demand,
    };
    demand = match dice.below(5) {
        0 => demand.with(app("mpi", 100)).with(app("blast", 100)),
        1 => demand.with(app("mpi", 100)),
        2 => demand.with(app("octave", 200)),
        3 => demand.with(app("bc", 10)),
        _ => demand,
    };
    demand.memory_mib = dice.of([None, None, None, Some(3900)]);
    demand.rerunnable = !dice.one_in(4);
    if dice.one_in(8) {
        demand.purpose = Purpose::Prepare;
    }
    demand
}

/// Gives nothing if there was nothing of the chosen kind to disturb.
fn disturb_a_host(site: &mut Site, dice: &mut Dice) -> Option<()> {
    let index = dice.below(site.hosts.len());
    let host = &mut site.hosts[index];
    match dice.below(10) {
        0 | 1 => host.fail(*dice.any(host.tasks.keys())?, dice.one_in(2)),
        2 => host.crash(*dice.any(host.guests.keys())?),
        3 => host.end_keeper(*dice.any(host.keepers.keys())?),
        4 => {
            dice.any(&mut host.facts.images)?.revision = dice.of(["1", "2"]).into();
            site.greet_again(index);
        }
        5 | 6 => site.greet_again(index),
        7 | 8 => site.disconnect(index),
        _ => {
            host.isolated = true;
            let held: Vec<_> = host.keepers.keys().copied().collect();
            site.disconnect(index);
            held.into_iter().for_each(|attempt| site.end_hold(attempt, HoldEnd::NodeFailed));
        }
    }
    Some(())
}

fn disturb_the_scheduler(site: &mut Site, dice: &mut Dice) -> Option<()> {
    let scheduler = &mut site.scheduler;
    match dice.below(6) {
        0 => scheduler.mishaps.push_back(dice.of([
            Mishap::LosesAnswer,
            Mishap::Fails(SubmitFailure::Unanswered),
            Mishap::Fails(SubmitFailure::QueueFull("full".into())),
            Mishap::Fails(SubmitFailure::Refused("no".into())),
        ])),
        1 => scheduler.answers.make_contiguous().reverse(),
        2 => {
            scheduler.answers.retain(|answer| matches!(answer, Event::HoldSubmitted { .. }));
            scheduler.calls.retain(|call| {
                matches!(call, Action::SubmitHold { .. } | Action::Unregister { .. })
            });
        }
        3 => {
            let attempt = *dice.any(&scheduler.inner_jobs)?;
            scheduler.answers.push_back(Event::InnerLost { attempt, reason: "it ended".into() });
        }
        _ => {
            use HoldEnd::{Cancelled, NodeFailed, OutOfMemory, Preempted, TimedOut};
            let attempt = *dice.any(scheduler.holds.keys())?;
            site.end_hold(
                attempt,
                dice.of([Cancelled, NodeFailed, OutOfMemory, Preempted, TimedOut]),
            );
            if dice.one_in(4) {
                site.scheduler.holds.remove(&attempt);
            }
        }
    }
    Some(())
}

fn disturb_the_master(site: &mut Site, dice: &mut Dice) -> Option<()> {
    match dice.below(6) {
        0 | 1 => site.tell(Event::Cancel(dice.any(site.open_jobs())?.id)),
        2 => site.restart(),
        3 => site.engine.pin(site.now, dice.any(site.engine.vms())?.id, dice.one_in(2)).unwrap(),
        4 => site.engine.evict(dice.any(site.engine.vms())?.id).ok()?,
        // Long enough for deadlines and leases to run out on hosts that are away.
        _ => site.wait(secs(dice.of([20, 20, 350, 700]))),
    }
    site.carry_out();
    Some(())
}

/// Events about a VM or a whole host mean something else later, and their link keeps them in order.
fn may_come_late(event: &Event) -> bool {
    !matches!(event, Event::HostConnected(_) | Event::VmReady { .. } | Event::VmShelved { .. })
}

/// On average, something goes wrong once in `calm` steps.
fn play(seed: u64, calm: usize) -> Site {
    let dice = &mut Dice(seed);
    let mut site = random_site(dice);
    let mut heard = Vec::new();
    for _ in 0..STEPS {
        if dice.one_in(calm) {
            dice.of([disturb_a_host, disturb_the_scheduler, disturb_the_master])(&mut site, dice);
        } else if dice.one_in(20) {
            site.connect(dice.below(site.hosts.len()));
        } else if dice.one_in(12) && site.engine.activity().jobs < 6 {
            site.try_submit(random_job(dice)).ok();
        } else if dice.one_in(30) {
            dice.any(heard.iter().rev().take(40))
                .cloned()
                .into_iter()
                .for_each(|event| site.tell(event));
        } else if let Some(next) = dice.any(site.moves()) {
            let Some(event) = site.make(next) else { continue };
            if dice.one_in(10) {
                site.tell(event.clone());
            }
            heard.extend(may_come_late(&event).then_some(event));
        } else {
            site.step();
        }
    }
    check_that_nobody_waits_for_absent_hosts(&mut site);
    site.drain();
    site.restart();
    site
}

/// From its launch on, a job may be running on a host that is away, and so is left alone.
fn check_that_nobody_waits_for_absent_hosts(site: &mut Site) {
    site.wait(secs(3600));
    let holders = site.engine.hosts().flat_map(|(_, host)| host.jobs());
    for attempt in holders.map(|id| &site.job(id).attempt) {
        let has_waited = site.now - attempt.since > secs(1800);
        assert!(attempt.phase >= Phase::Launching || !has_waited, "{attempt:#?} holds and waits");
    }
}

/// Returns the kinds of ending that the jobs had.
fn play_seeds(calm: usize) -> BTreeSet<&'static str> {
    let text = std::env::var("TOPCLUSTER_SEEDS").unwrap_or_else(|_| "100".into());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let sites = (first.parse().unwrap()..end.parse().unwrap()).map(|seed| {
        catch_unwind(|| play(seed, calm)).unwrap_or_else(|_| panic!("seed {seed} fails"))
    });
    let kind = |ending| match ending {
        Ending::Exited(_) | Ending::Prepared => "done",
        Ending::Cancelled => "cancelled",
        Ending::Failed(_) => "failed",
        Ending::Fault(_) => "fault",
        Ending::HoldLost | Ending::Withdrawn => panic!("a job ended without a verdict"),
    };
    sites
        .flat_map(|site| site.concluded.into_values())
        .map(|job| kind(job.attempt.ending.unwrap()))
        .collect()
}

#[test]
fn without_faults_every_job_succeeds_in_any_order_of_events() {
    assert_eq!(play_seeds(usize::MAX), ["done"].into());
}

#[test]
fn the_invariants_hold_under_occasional_faults() {
    assert_eq!(play_seeds(40), ["cancelled", "done", "failed", "fault"].into());
}

#[test]
fn the_invariants_hold_under_constant_faults() {
    assert_eq!(play_seeds(6), ["cancelled", "done", "failed", "fault"].into());
}

/// `TOPCLUSTER_CHAOS_JOBS=100000` is the long run.
#[test]
fn under_a_mix_of_faults_no_job_is_lost_none_is_alive_twice_and_nothing_leaks() {
    let wanted = std::env::var("TOPCLUSTER_CHAOS_JOBS").map_or(1000, |jobs| jobs.parse().unwrap());
    let (mut jobs, mut requeues, mut seeds) = (0, 0, 1_000_000..);
    while jobs < wanted {
        let seed = seeds.next().unwrap();
        let site = catch_unwind(|| play(seed, 15)).unwrap_or_else(|_| panic!("seed {seed} fails"));
        assert_eq!(site.concluded.len(), site.demands.len());
        jobs += site.concluded.len();
        requeues += site.concluded.values().map(|job| job.faults.len()).sum::<usize>();
    }
    assert!(requeues > 0);
    println!("{jobs} jobs ended, with {requeues} requeues");
}
