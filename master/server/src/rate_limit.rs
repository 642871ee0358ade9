//! How often each user may ask.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A user who has been idle may spend this many seconds' requests at once.
const BURST: Duration = Duration::from_secs(10);

/// For each user, the time up to which requests have been spent.
#[derive(Clone, Default)]
pub(crate) struct RateLimit(Arc<Mutex<HashMap<String, Instant>>>);

impl RateLimit {
    pub(crate) fn allows(&self, user: &str, per_second: NonZeroU32, now: Instant) -> bool {
        let mut spent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if spent.len() == spent.capacity() {
            spent.retain(|_, until| *until > now);
        }
        let until = spent.entry(user.into()).or_insert(now);
        let next = now.max(*until) + Duration::from_secs(1) / per_second.get();
        let is_allowed = next <= now + BURST;
        if is_allowed {
            *until = next;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_a_user_gets_the_steady_rate_and_others_their_own() {
        let (limit, start) = (RateLimit::default(), Instant::now());
        let allowed = |user: &str, seconds| {
            let (rate, now) = (NonZeroU32::new(5).unwrap(), start + Duration::from_secs(seconds));
            (0..1000).filter(|_| limit.allows(user, rate, now)).count()
        };
        assert_eq!([allowed("al", 0), allowed("al", 1), allowed("bo", 1)], [50, 5, 50]);
        (20..100).for_each(|second| _ = allowed(&format!("user{second}"), 20 * second));
        assert!(limit.0.lock().unwrap().len() < 20);
    }
}
