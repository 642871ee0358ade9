//! How requests spread through the components, and how many instances they need. A component's
//! rates apply to each of its connections, so its busiest caller sizes it.

use crate::service::Service;

/// Keeps sums of counts far from overflow.
const MAX_INSTANCES: f64 = 1e7;

/// Fails with the index of a component that lies on a cycle.
pub(crate) fn messages_per_request(service: &Service) -> Result<Vec<f64>, usize> {
    let count = service.components.len();
    let mut messages: Vec<Option<f64>> = vec![None; count];
    while let Some(first_open) = messages.iter().position(Option::is_none) {
        // Walk up to a component whose callers are all done. A walk past `count` steps is a cycle.
        let open_caller = |of| service.callers(of).find(|caller| messages[*caller].is_none());
        let walk = std::iter::successors(Some(first_open), |at| open_caller(*at));
        let next = walk.take(count + 1).last().unwrap_or(first_open);
        if open_caller(next).is_some() {
            return Err(next);
        }
        let sent = |caller: usize| {
            let component = &service.components[caller];
            Some((messages[caller]? * component.rate_out() / component.rate_in.0).min(1e100))
        };
        let busiest = service.callers(next).filter_map(sent).reduce(f64::max);
        messages[next] = Some(busiest.unwrap_or(1.0));
    }
    Ok(messages.into_iter().flatten().collect())
}

/// Rounds up, ignoring floating-point error.
fn whole(value: f64) -> f64 {
    (value - 1e-9).ceil().max(1.0)
}

impl Service {
    /// A component without callers takes the users' requests.
    pub(crate) fn callers(&self, of: usize) -> impl Iterator<Item = usize> {
        (0..self.callees.len()).filter(move |caller| self.callees[*caller].contains(&of))
    }

    /// How many instances, as a fraction, one request a second keeps busy.
    fn work(&self) -> impl Iterator<Item = f64> {
        let pairs = self.components.iter().zip(&self.messages);
        pairs.map(|(component, messages)| messages / component.rate_in.0)
    }

    pub(crate) fn instances_for(&self, hit_rate: f64) -> Vec<u32> {
        self.work().map(|work| whole(work * hit_rate).min(MAX_INSTANCES) as u32).collect()
    }

    /// The highest hit rate that these instances keep up with.
    pub(crate) fn capacity(&self, instances: &[f64]) -> f64 {
        self.work().zip(instances).map(|(work, count)| count / work).fold(f64::MAX, f64::min)
    }

    /// Eq. 6, in seconds, for the last of `waiting` requests. With one instance each it is eq. 2.
    pub(crate) fn response_time(&self, waiting: f64, instances: &[f64]) -> Option<f64> {
        let through = |(index, work): (usize, f64)| {
            let count = Some(instances[index]).filter(|count| *count > 0.0)?;
            // What goes out grows with `rate_out`, so it takes as long as what comes in.
            let queue = whole(waiting * work / count);
            let processing = 1.0 / self.components[index].rate_in.0;
            Some(queue + processing.max(queue * self.callees[index].len() as f64))
        };
        self.work().enumerate().map(through).sum()
    }
}
