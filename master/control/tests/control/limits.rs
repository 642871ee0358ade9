//! Padding never costs a job that is within the scheduler's limits its start.

use topcluster_control::Outcome;
use topcluster_engine::{Demand, PlaceholderPlan, SchedulerCall};
use topcluster_model::{Exit, JobEnd, Obstacle};

use crate::fixtures::*;
use crate::harness::Harness;

fn sized() -> Demand {
    Demand { memory_mib: Some(1000), wall_time: Some(secs(600)), ..vm_job() }
}

/// Whether the time and the memory of each submission were padded.
fn paddings(site: &Harness) -> Vec<(bool, bool)> {
    let padded = |call: &SchedulerCall| match call {
        SchedulerCall::Submit { plan, .. } => {
            Some((plan.wall_time > sized().wall_time, plan.memory_mib > sized().memory_mib))
        }
        _ => None,
    };
    site.behaviour.calls.iter().filter_map(padded).collect()
}

fn over(on_time: bool, on_memory: bool) -> Obstacle {
    if on_time || on_memory { Obstacle::Limit { on_time, on_memory } } else { Obstacle::Resources }
}

#[test]
fn a_placeholder_that_pends_at_a_limit_loses_only_the_padding_that_is_to_blame() {
    type Limit = fn(&PlaceholderPlan) -> Obstacle;
    let limits: [(Limit, _); 2] = [
        (|plan| over(plan.wall_time > sized().wall_time, false), (false, true)),
        (|plan| over(false, plan.memory_mib > sized().memory_mib), (true, false)),
    ];
    for (limit, left) in limits {
        let mut site = Harness::new(config(), [host(1)]);
        site.scheduler.obstacle = Some(limit);
        assert_eq!(site.run(sized()).attempts(), 1);
        assert_eq!(paddings(&site), [(true, true), left]);
    }
}

#[test]
fn a_job_that_is_over_a_limit_by_itself_stays_pending() {
    let mut site = Harness::new(config(), [host(1)]);
    site.scheduler.obstacle = Some(|_| over(true, false));
    site.submit(sized());
    site.wait(secs(600));
    assert_eq!(paddings(&site), [(true, true), (false, true)]);
}

#[test]
fn a_job_fails_only_if_it_is_refused_without_any_padding() {
    let mut site = Harness::new(config(), [host(1)]);
    site.scheduler.mishaps.extend(vec![refused("too much"); 9]);
    let id = site.submit(sized());
    assert_eq!(site.outcome(id), Outcome::Failed("the scheduler refused: too much".into()));
    assert_eq!(paddings(&site), [(true, true), (false, true), (true, false), (false, false)]);
}

#[test]
fn memory_follows_the_queues_default_and_never_costs_a_core() {
    let memory = |default, most, memory_mib| {
        let mut site = Harness::new(config(), [host(2)]);
        let queue = &mut site.scheduler.queues[0];
        (queue.default_memory_per_core_mib, queue.max_memory_per_core_mib) = (default, most);
        site.list_site();
        let allocation = site.start(Demand { memory_mib, ..vm_job().nodes(1, 2) });
        site.scheduler.placeholders[&allocation].plan.memory_mib.unwrap()
    };
    assert_eq!(memory(None, Some(1000), Some(2000)), 2000);
    assert_eq!(memory(None, Some(1000), Some(1900)), 2000);
    assert_eq!(memory(None, Some(1000), Some(3000)), 3000);
    assert_eq!(memory(Some(500), None, None), memory(None, None, Some(1000)));
}

#[test]
fn a_script_is_padded_only_to_prepare_and_gives_back_what_is_left() {
    let mut site = Harness::new(config(), [host(1)]);
    let allocation = site.start(script(job(), 60));
    assert_eq!(site.scheduler.placeholders[&allocation].plan.wall_time, Some(secs(60)));
    site.succeed(allocation.job);
    assert_eq!(site.count("Trim"), 0);

    let own_end = site.start(script(vm_job(), 60)).job;
    let own_end = site.allocation(own_end).marks.started.unwrap() + secs(60);
    let Some(SchedulerCall::Trim { padded, end, .. }) = site.behaviour.calls.last() else {
        panic!("no trim")
    };
    assert_eq!((*padded, *end), (secs(660), own_end));
}

#[test]
fn a_script_that_the_scheduler_times_out_has_run_past_its_wall_time() {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_run);
    let allocation = site.start(script(job(), 60));
    site.end_placeholder(allocation, JobEnd::TimedOut);
    assert_eq!(site.outcome(allocation.job), Outcome::Exited(Exit::TimedOut));
}

#[test]
fn a_changed_time_limit_takes_the_place_of_the_jobs_own() {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_run);
    let allocation = site.start(Demand { wall_time: Some(secs(61)), ..job() });
    for (limit, is_retimed) in [(720, false), (300, true)] {
        site.placeholder(allocation).plan.wall_time = Some(secs(limit));
        site.wait(secs(15));
        assert_eq!(site.allocation(allocation.job).placeholder.retimed, is_retimed);
    }
}
