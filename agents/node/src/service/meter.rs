//! Reading the hit rate from the service's URL: a bare number, or a metric in Prometheus' format.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use topcluster_fetch::HttpError;
use topcluster_model::service::{Meter, MeterFailure, Series};

use super::http::{self, GetError};
use super::shared::Shared;

const MAX_ANSWER_BYTES: usize = 16 << 20;
const REQUEST_LIMIT: Duration = Duration::from_secs(10);
/// Over a shorter interval, a counter's rate is mostly noise.
const LEAST_INTERVAL: Duration = Duration::from_secs(1);

type Rate = Option<Result<f64, MeterFailure>>;

/// Reads the hit rate in the background until it is dropped.
pub(super) struct Reader {
    pub(super) meter: Meter,
    pub(super) latest: watch::Receiver<Rate>,
}

#[derive(Debug, PartialEq)]
enum Reading {
    Rate(f64),
    Count(f64),
}

#[derive(Debug, thiserror::Error)]
enum MeterError {
    #[error(transparent)]
    Get(#[from] GetError),
    #[error(transparent)]
    Body(#[from] HttpError),
    #[error("the answer is larger than {} MiB", MAX_ANSWER_BYTES >> 20)]
    TooLarge,
    #[error("the answer is not a number; for Prometheus' format, name a `metric`")]
    NotANumber,
    #[error("the answer has no metric `{0}` with those labels")]
    NoSuchMetric(String),
}

impl Reader {
    pub(super) fn start(meter: Meter, shared: Arc<Shared>) -> Self {
        let (rates, latest) = watch::channel(None);
        tokio::spawn(keep_reading(meter.clone(), shared, rates));
        Self { meter, latest }
    }
}

async fn keep_reading(meter: Meter, shared: Arc<Shared>, rates: watch::Sender<Rate>) {
    let mut counted: Option<(Instant, f64)> = None;
    while !rates.is_closed() {
        let rate = match measure(&meter, &shared).await {
            Ok(Reading::Rate(rate)) => Some(Ok(rate)),
            // A count that has fallen was reset, at a time that is not known.
            Ok(Reading::Count(count)) => (counted.replace((Instant::now(), count)))
                .filter(|(_, before)| count >= *before)
                .map(|(then, before)| Ok((count - before) / then.elapsed().as_secs_f64())),
            Err(error) => Some(Err(MeterFailure(error.to_string()))),
        };
        if rate.is_some() {
            rates.send_replace(rate);
        }
        sleep(shared.timing().interval.max(LEAST_INTERVAL)).await;
    }
}

async fn measure(meter: &Meter, shared: &Shared) -> Result<Reading, MeterError> {
    let (mut response, mut body) =
        (http::get(shared, &meter.url, REQUEST_LIMIT).await?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(HttpError::from)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(MeterError::TooLarge);
        }
    }
    reading(&String::from_utf8_lossy(&body), meter.metric.as_ref())
}

/// A metric is summed over the series that it selects.
fn reading(answer: &str, metric: Option<&Series>) -> Result<Reading, MeterError> {
    let answer = answer.trim_start_matches('\u{feff}');
    let Some(metric) = metric else {
        return answer.trim().parse().map(Reading::Rate).map_err(|_| MeterError::NotANumber);
    };
    let value = |line: &str| {
        let (_, rest) = Series::read(line).filter(|(series, _)| metric.selects(series))?;
        rest.split_whitespace().next()?.parse::<f64>().ok()
    };
    let sum = answer.lines().filter_map(value).reduce(|sum, value| sum + value);
    let sum = sum.ok_or_else(|| MeterError::NoSuchMetric(metric.name.clone()))?;
    let declares = |line: &str| line.split_whitespace().eq(["#", "TYPE", &metric.name, "counter"]);
    let is_counter = ["_total", "_count"].iter().any(|suffix| metric.name.ends_with(suffix))
        || answer.lines().any(declares);
    Ok(if is_counter { Reading::Count(sum) } else { Reading::Rate(sum) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = r#"# TYPE hits counter
hits{proxy="web",code="2xx"} 5 1700000000
hits{code="5xx",proxy="web",} 1e1
hits{proxy="a \"} 9 \\"} 100
hits_total 7
# rate 3
rate 2.5
"#;

    fn read(metric: &str) -> Result<Reading, MeterError> {
        reading(&PAGE.replace('\n', "\r\n"), Some(&Series::read(metric).unwrap().0))
    }

    #[test]
    fn a_metric_is_the_sum_of_the_series_with_its_labels() {
        assert_eq!(read(r#"hits{proxy="web"}"#).unwrap(), Reading::Count(15.0));
        assert_eq!(read("hits").unwrap(), Reading::Count(115.0));
        assert_eq!(read("hits_total").unwrap(), Reading::Count(7.0));
        assert_eq!(read("rate").unwrap(), Reading::Rate(2.5));
        let unmatched = read(r#"rate{a="b"}"#);
        assert!(matches!(unmatched, Err(MeterError::NoSuchMetric(name)) if name == "rate"));
    }

    #[test]
    fn without_a_metric_the_answer_must_be_one_number() {
        assert_eq!(reading("\u{feff}12.5\r\n", None).unwrap(), Reading::Rate(12.5));
        assert!(matches!(reading("12,5", None), Err(MeterError::NotANumber)));
        assert!(matches!(reading(PAGE, None), Err(MeterError::NotANumber)));
    }
}
