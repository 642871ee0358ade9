//! A synthetic trace with the traits of real ones: a few busy users who repeat their jobs in
//! bursts, sizes in powers of two, long-tailed run times, and generous round requests.

use std::io::{self, Write};

use crate::random::{Lottery, Stream, exponential, log_uniform, zipf};

const USERS: u32 = 40;
const LOAD: f64 = 0.7;
/// How often a job is another like the last, from the same user and soon after it.
const REPEAT_ODDS: f64 = 0.5;
const REQUESTS: [f64; 8] = [600.0, 1800.0, 3600.0, 7200.0, 14_400.0, 28_800.0, 43_200.0, 86_400.0];
/// This cap keeps jobs from growing with a very large site.
const LARGEST_JOB: u32 = 1024;

/// Writes SWF for a site of this many cores, which the jobs would keep 70% busy.
pub fn generate_trace(out: &mut impl Write, jobs: u32, cores: u32, seed: u32) -> io::Result<()> {
    let mut rng = Stream::Trace.seeded(seed);
    let users = Lottery::new(zipf(USERS, 1.0));
    let largest_power = (cores / 4).clamp(1, LARGEST_JOB).ilog2();
    let (mut user, mut size, mut usual_run) = (0, 0, 0.0);
    let (mut clock, mut work) = (0.0, 0.0);
    let mut drawn = Vec::new();
    for number in 0..jobs {
        let repeats = number > 0 && rng.f64() < REPEAT_ODDS;
        if !repeats {
            user = users.draw(&mut rng).unwrap_or(0) + 1;
            size = 1_u32 << rng.u32(..=largest_power).min(rng.u32(..=largest_power));
            usual_run = log_uniform(&mut rng, 60.0, 20_000.0);
        }
        let run = (usual_run * log_uniform(&mut rng, 0.7, 1.4)).round();
        let padded = usual_run * 2.0;
        let requested = REQUESTS.into_iter().find(|request| *request >= padded).unwrap_or(padded);
        drawn.push((clock, run, size, requested, user));
        clock += exponential(&mut rng, if repeats { 0.1 } else { 1.0 });
        work += run * f64::from(size);
    }
    let stretch = work / (LOAD * f64::from(cores.max(1))) / clock;
    writeln!(out, "; Version: 2.2")?;
    writeln!(out, "; Note: topcluster replay --generate {jobs} --cores {cores} --seed {seed}")?;
    writeln!(out, "; MaxJobs: {jobs}\n; MaxProcs: {cores}")?;
    for (id, (at, run, size, requested, user)) in (1..).zip(drawn) {
        let submit = (at * stretch).round();
        writeln!(
            out,
            "{id} {submit} -1 {run} {size} -1 -1 {size} {requested} -1 1 {user} -1 -1 -1 -1 -1 -1"
        )?;
    }
    Ok(())
}
