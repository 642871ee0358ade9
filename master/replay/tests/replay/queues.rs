//! FIFO and EASY, against schedules worked out here from the jobs alone.

use topcluster_replay::{Model, Results};

use crate::support::*;

const CORES: u32 = 24;

fn ideal(log: &str, queue: &str) -> Results {
    run(log, &format!("models = ['ideal']\nqueue = '{queue}'\n{}", hosts(3, CORES / 3, "a")))
}

/// A busy queue, in which no job overruns its request.
fn crowded(seed: u64, jobs: i32) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let job = |number| {
        let run = rng.i32(1..200);
        [number / 2 * 10, run, rng.i32(1..=CORES as i32).min(rng.i32(1..30)), run + rng.i32(0..200)]
    };
    swf(&(0..jobs).map(job).collect::<Vec<_>>())
}

/// The first time from `now` on at which `wanted` cores are free of these ends and cores.
fn first_room(now: f64, wanted: u32, busy: &[(f64, u32)]) -> f64 {
    let free = |at: f64| CORES - busy.iter().filter(|job| job.0 > at).map(|job| job.1).sum::<u32>();
    let times = busy.iter().map(|job| job.0.max(now)).chain([now]);
    times.filter(|at| free(*at) >= wanted).fold(f64::MAX, f64::min)
}

#[test]
fn fifo_starts_each_job_as_soon_as_those_before_it_allow() {
    // More jobs wait than the engine gives to a scheduler at once.
    let results = ideal(&crowded(0, 1300), "fifo");
    let (mut busy, mut start) = (Vec::new(), 0.0_f64);
    for (job, actual) in results.trace.jobs.iter().zip(starts(&results, Model::Ideal)) {
        start = first_room(start.max(job.submit), job.cores, &busy);
        busy.retain(|(end, _)| *end > start);
        busy.push((start + job.run, job.cores));
        assert_eq!(actual, start, "job {}", job.id);
    }
}

#[test]
fn easy_lets_a_job_pass_if_it_ends_in_time_or_takes_spare_cores() {
    let (running, head) = ([0, 100, 12, 100], [1, 100, 20, 100]);
    let (too_long, brief, narrow) = ([2, 10, 6, 200], [3, 50, 6, 97], [4, 500, 4, 500]);
    let log = swf(&[running, head, too_long, brief, narrow]);
    assert_eq!(starts(&ideal(&log, "easy"), Model::Ideal), [0.0, 100.0, 200.0, 3.0, 4.0]);
    assert_eq!(starts(&ideal(&log, "fifo"), Model::Ideal), [0.0, 100.0, 200.0, 200.0, 200.0]);
}

#[test]
fn easy_never_delays_the_head_jobs_reservation_when_estimates_hold() {
    let mut overtaken = 0;
    for seed in 0..20 {
        let results = ideal(&crowded(seed, 150), "easy");
        let (jobs, starts) = (&results.trace.jobs, starts(&results, Model::Ideal));
        for (index, job) in jobs.iter().enumerate() {
            let head_since = starts[..index].iter().copied().fold(job.submit, f64::max);
            // Later jobs that start at this very moment are those that it is protected from.
            let is_running = |other: &usize| {
                (*other < index || starts[*other] < head_since)
                    && starts[*other] + jobs[*other].run > head_since
            };
            let limit = |at: usize| (starts[at] + jobs[at].requested.unwrap(), jobs[at].cores);
            let busy: Vec<_> = (0..jobs.len()).filter(is_running).map(limit).collect();
            let reservation = first_room(head_since, job.cores, &busy);
            assert!(starts[index] <= reservation, "seed {seed}, job {}", job.id);
            overtaken += usize::from(starts[index..].iter().any(|later| *later < starts[index]));
        }
    }
    assert!(overtaken > 1000, "only {overtaken} jobs were overtaken");
}

#[test]
fn a_resumable_job_borrows_idle_cores_and_is_saved_for_the_first_in_the_queue() {
    let (running, head, long) = ([0, 1000, 12, 1000], [1, 500, 24, 500], [2, 4000, 12, 8000]);
    let costs = "[vms]\nslowdown = 1\n[costs]\nboot = '20s'\nsave = '30s'\nload = '40s'\n";
    let site =
        format!("models = ['hybrid', 'resumable']\nqueue = 'easy'\n{}{costs}", hosts(2, 12, "a"));
    let results = run(&swf(&[running, head, long]), &site);
    let ends =
        |model| Vec::from_iter(results.of(model).unwrap().outcomes.iter().map(|it| it.ended));
    assert_eq!(ends(Model::Hybrid), [1000.0, 1500.0, 5500.0]);
    // It runs from 22 to 1000, and the rest from 40 seconds after the head job's end.
    assert_eq!(ends(Model::Resumable), [1000.0, 1530.0, 1570.0 + 4000.0 - 978.0]);
    assert_eq!(results.of(Model::Resumable).unwrap().summary.checkpoints, 1);
}
