//! Padding never costs a job that is within the scheduler's limits its start.

use topcluster_engine::{Action, Demand, Ending, Event, HoldPlan, HostId, Queue, SubmitFailure};
use topcluster_model::{Exit, HoldEnd, JobId, Obstacle};

use crate::fixtures::*;
use crate::site::{Mishap, Site, Task};

fn sized() -> Demand {
    Demand { memory_mib: Some(1000), wall_time: Some(secs(600)), ..vm_job() }
}

/// Whether the time and the memory of each submission were padded.
fn paddings(site: &Site) -> Vec<(bool, bool)> {
    let padded = |action: &Action| match action {
        Action::SubmitHold { plan, .. } => {
            Some((plan.wall_time > sized().wall_time, plan.memory_mib > sized().memory_mib))
        }
        _ => None,
    };
    site.log.iter().filter_map(padded).collect()
}

fn over(on_time: bool, on_memory: bool) -> Obstacle {
    if on_time || on_memory { Obstacle::Limit { on_time, on_memory } } else { Obstacle::Resources }
}

#[test]
fn a_hold_that_pends_at_a_limit_loses_only_the_padding_that_is_to_blame() {
    type Limit = fn(&HoldPlan) -> Obstacle;
    let limits: [(Limit, _); 2] = [
        (|plan| over(plan.wall_time > sized().wall_time, false), (false, true)),
        (|plan| over(false, plan.memory_mib > sized().memory_mib), (true, false)),
    ];
    for (limit, left) in limits {
        let mut site = Site::new(config(), [host(1)]);
        site.scheduler.obstacle = Some(limit);
        assert_eq!(site.run(sized()).attempts(), 1);
        assert_eq!(paddings(&site), [(true, true), left]);
    }
}

#[test]
fn a_job_that_is_over_a_limit_by_itself_stays_pending() {
    let mut site = Site::new(config(), [host(1)]);
    site.scheduler.obstacle = Some(|_| over(true, false));
    site.submit(sized());
    site.wait(secs(600));
    assert_eq!(paddings(&site), [(true, true), (false, true)]);
}

#[test]
fn a_job_fails_only_if_it_is_refused_without_any_padding() {
    let mut site = Site::new(config(), [host(1)]);
    let refusal = || Mishap::Fails(SubmitFailure::Refused("too much".into()));
    site.scheduler.mishaps.extend(std::iter::repeat_with(refusal).take(9));
    let id = site.submit(sized());
    assert_eq!(site.ending(id), Ending::Failed("too much".into()));
    assert_eq!(paddings(&site), [(true, true), (false, true), (true, false), (false, false)]);
}

#[test]
fn memory_follows_the_queues_default_and_never_costs_a_core() {
    let memory = |default, most, memory_mib| {
        let mut site = Site::new(config(), [host(2)]);
        let hosts = vec![(HostId(0), site.engine.host(HostId(0)).listing.clone().unwrap())];
        let queues = vec![Queue {
            name: "batch".into(),
            max_wall_time: None,
            default_memory_per_core_mib: default,
            max_memory_per_core_mib: most,
        }];
        site.tell(Event::SiteListed { hosts, queues });
        let attempt = site.start(Demand { memory_mib, ..vm_job().nodes(1, 2) });
        site.scheduler.holds[&attempt].plan.memory_mib.unwrap()
    };
    assert_eq!(memory(None, Some(1000), Some(2000)), 2000);
    assert_eq!(memory(None, Some(1000), Some(1900)), 2000);
    assert_eq!(memory(None, Some(1000), Some(3000)), 3000);
    assert_eq!(memory(Some(500), None, None), memory(None, None, Some(1000)));
}

#[test]
fn a_script_is_padded_only_to_prepare_and_gives_back_what_is_left() {
    let mut site = Site::new(config(), [host(1)]);
    let attempt = site.start(script(job(), 60));
    assert_eq!(site.scheduler.holds[&attempt].plan.wall_time, Some(secs(60)));
    site.succeed(attempt.job);
    assert_eq!(site.count("TrimHold"), 0);

    let own_end = site.start(script(vm_job(), 60)).job;
    let own_end = site.job(own_end).attempt.marks.started.unwrap() + secs(60);
    let Some(Action::TrimHold { padded, end, .. }) = site.log.last() else { panic!("no trim") };
    assert_eq!((*padded, *end), (secs(660), own_end));
}

#[test]
fn a_script_that_the_scheduler_times_out_has_run_past_its_wall_time() {
    let mut site = Site::new(config(), [host(1)]);
    site.stalls = |task| matches!(task, Task::Run);
    let attempt = site.start(script(job(), 60));
    site.end_hold(attempt, HoldEnd::TimedOut);
    assert_eq!(site.ending(attempt.job), Ending::Exited(Exit::TimedOut));
}

#[test]
fn a_changed_time_limit_takes_the_place_of_the_jobs_own() {
    let mut site = Site::new(config(), [host(1)]);
    site.stalls = |task| matches!(task, Task::Run);
    let attempt = site.start(Demand { wall_time: Some(secs(61)), ..job() });
    for (limit, is_retimed) in [(720, false), (300, true)] {
        site.scheduler.holds.get_mut(&attempt).unwrap().plan.wall_time = Some(secs(limit));
        site.wait(secs(15));
        assert_eq!(site.job(JobId(1)).attempt.is_retimed(), is_retimed);
    }
}
