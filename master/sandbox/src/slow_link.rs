//! A cable that delays every frame, between two bridges. Not every kernel has netem.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::error::{Context, Result};

const TUN: &str = "/dev/net/tun";
const MAX_FRAME_BYTES: usize = 2048;
/// Further frames are dropped, as by a switch whose buffer is full.
const MAX_IN_FLIGHT: usize = 16 << 10;

/// The tap devices at the two ends of a link.
pub(super) fn ends(delay_ms: u8) -> [String; 2] {
    ["near", "far"].map(|end| format!("{end}{delay_ms}"))
}

/// Returns only on failure.
pub fn serve_slow_link(delay_ms: u8) -> Result<()> {
    let [near, far] = ends(delay_ms);
    let taps = [attach(&near)?, attach(&far)?];
    let delay = Duration::from_millis(delay_ms.into());
    let mut in_flight: VecDeque<(Instant, &File, Vec<u8>)> = VecDeque::new();
    let mut frame = [0; MAX_FRAME_BYTES];
    loop {
        let next = in_flight.front().map(|(due, ..)| due.duration_since(Instant::now()).into());
        let mut watched = taps.each_ref().map(|tap| PollFd::new(tap.as_fd(), PollFlags::POLLIN));
        ppoll(&mut watched, next, None).to("wait for frames")?;
        for end in (0..2).filter(|&end| watched[end].any() == Some(true)) {
            let length = (&taps[end]).read(&mut frame).to("read a frame")?;
            if in_flight.len() < MAX_IN_FLIGHT {
                let due = Instant::now() + delay;
                in_flight.push_back((due, &taps[1 - end], frame[..length].into()));
            }
        }
        let due = in_flight.partition_point(|(due, ..)| *due <= Instant::now());
        for (_, mut tap, frame) in in_flight.drain(..due) {
            // An end that was taken down loses its frames, as a cut cable would.
            tap.write_all(&frame).ok();
        }
    }
}

fn attach(name: &str) -> Result<File> {
    let tap = File::options().read(true).write(true).open(TUN).on("open", TUN)?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: (libc::IFF_TAP | libc::IFF_NO_PI) as _,
        },
    };
    request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte as _);
    // SAFETY: TUNSETIFF reads and writes one `ifreq`, which outlives the call.
    let status = unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) };
    Errno::result(status).on("attach to", name).and(Ok(tap))
}
