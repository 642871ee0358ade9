//! One MPI job where the engine puts it, and forced across a slow link.
#![allow(clippy::unwrap_used, reason = "a failure fails the benchmark")]

#[path = "../tests/placement/two_groups.rs"]
mod two_groups;

use two_groups::{across_the_link, milliseconds, ping_pong};

fn main() {
    let site = two_groups::up();
    let median = |job| {
        let mut totals = [(); 3].map(|()| milliseconds(&site.alice().submit(&job).result()).1);
        totals.sort_by(f64::total_cmp);
        totals[1]
    };
    let [inside, across] = [ping_pong(), across_the_link(ping_pong())].map(median);
    println!(
        "in a group {inside:.1} ms, across {across:.1} ms: {:.0} times faster",
        across / inside
    );
}
