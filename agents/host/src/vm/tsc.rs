//! The rate of the host's time-stamp counter, which emulated guests read as their own.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Measured once, which takes 10 ms.
pub(super) static KHZ: LazyLock<u128> = LazyLock::new(|| {
    let (began, first) = reading();
    std::thread::sleep(Duration::from_millis(10));
    let (ended, last) = reading();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (ended - began).as_nanos()
});

/// The time and the counter together. The quickest of several tries was not interrupted.
fn reading() -> (Instant, u64) {
    let mut tries: [_; 16] = std::array::from_fn(|_| {
        let (time, ticks) = (Instant::now(), ticks());
        (time.elapsed(), time, ticks)
    });
    tries.sort();
    let [(_, time, ticks), ..] = tries;
    (time, ticks)
}

fn ticks() -> u64 {
    // SAFETY: no memory is involved, and every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_turns_ticks_into_the_time_that_passed() {
        let (before, first, began) = (Instant::now(), ticks(), Instant::now());
        std::thread::sleep(Duration::from_millis(200));
        let (at_least, last, at_most) = (began.elapsed(), ticks(), before.elapsed());
        let counted = Duration::from_millis((last - first) / *KHZ as u64);
        assert!((at_least.mul_f64(0.98)..at_most.mul_f64(1.02)).contains(&counted), "{counted:?}");
    }
}
