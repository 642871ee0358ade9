//! A start from a cached image of a user's beside one from the site's, and a first conversion
//! beside `apptainer build`. `TOPCLUSTER_SAMPLES` sets how often each start is timed.
#![cfg(test)]

#[path = "start/batch.rs"]
mod batch;
#[path = "start/stopwatch.rs"]
mod stopwatch;

use std::time::Instant;

use batch::time_to_start;
use stopwatch::{Stopwatch, sh};
use topcluster_integration_tests::{Sandbox, apptainer, image_of_tree, median, tree_with};
use topcluster_protocol::guest::BUSYBOX_PATH;

/// Both sides boot this image's kernel.
const SITES: &str = "--os=debian-12";
const OWN: &str = "--image=oci-archive:/home/alice/image.tar";
/// Programs, libraries and their data, of which the image takes its first GiB.
const CONTENTS: &str = "/usr/bin /usr/include /usr/share /usr/lib";

fn main() {
    let apptainer = apptainer();
    Sandbox::bench_inside(&["--no-bridge", "--host-spec", "os=another"], || {
        let samples = std::env::var("TOPCLUSTER_SAMPLES").map_or(7, |it| it.parse().unwrap());
        let stopwatch = Stopwatch::new();
        sh(&format!(
            "cd /home/alice; {}; mkdir tree/files
            find {CONTENTS} -type f -links 1 -printf '%s %p\\n' |
                awk 'all < 2^30 {{ all += $1; sub(/^[0-9]+ /, \"\"); print }}' | tar -cf - -T - | tar -C tree/files -xf -
            {}; chmod 644 image.tar",
            tree_with(&[]),
            image_of_tree("oci-archive:image.tar", "")
        ));
        let size = sh(
            "cd /home/alice; echo $(du -sm --apparent-size tree image.tar | cut -f 1) $(find tree | wc -l); rm -r tree; sync",
        );
        println!("MiB in the image, MiB in its archive, and files: {size}");
        let ours = time_to_start(&stopwatch, OWN, BUSYBOX_PATH).as_secs_f64();
        stopwatch.start();
        let began = Instant::now();
        sh(&format!(
            "cd /home/alice; {apptainer} build --disable-cache image.sif oci-archive:image.tar; rm image.sif"
        ));
        let theirs = began.elapsed().as_secs_f64();
        println!("| Measure | Own image (s) | Beside it (s) | Ratio |\n|---|---|---|---|");
        let row = |name, ours: f64, theirs: f64| {
            println!("| {name} | {ours:.2} | {theirs:.2} | {:.3} |", ours / theirs)
        };
        row("First job, until it runs, beside `apptainer build`", ours, theirs);

        for (name, is_cold) in [("Start in a new VM", true), ("Start in a paused VM", false)] {
            let mut seconds = [Vec::new(), Vec::new()];
            for round in 0..=samples {
                for (option, all) in [OWN, SITES].into_iter().zip(&mut seconds) {
                    if is_cold {
                        stopwatch.start();
                        sh(
                            "topcluster cache | grep -o 'sandbox-vm[0-9]*' | xargs -r -n 1 topcluster cache evict",
                        );
                    }
                    let time = time_to_start(&stopwatch, option, BUSYBOX_PATH).as_secs_f64();
                    all.extend((round > 0).then_some(time));
                }
            }
            let [ours, theirs] = seconds.map(median);
            row(name, ours, theirs);
        }
    });
}
