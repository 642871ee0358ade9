use topcluster_services::{Day, DayOptions, Traffic};

use crate::{SOCIAL_NEWS, rate, service};

fn day(traffic: Traffic, peak: f64, forecast: bool) -> Day {
    let options = DayOptions { traffic, peak: rate(peak), method: None, forecast, seed: 0 };
    service(&SOCIAL_NEWS.replace("max = 200", "lead_time = '30m'")).simulate(options)
}

#[test]
fn the_forecast_has_nodes_ready_that_reacting_gets_too_late() {
    let [ahead, reacting] = [true, false].map(|forecast| day(Traffic::Daily, 20_000.0, forecast));
    let [lost_ahead, lost_reacting] = [&ahead, &reacting].map(|day| 1.0 - day.planned.served);
    assert!(lost_ahead < lost_reacting / 5.0, "{lost_ahead} {lost_reacting}");
    assert!(ahead.node_hours < 1.1 * reacting.node_hours);
}

#[test]
fn nodes_are_given_back_at_night() {
    let nodes = day(Traffic::Daily, 20_000.0, true).nodes;
    assert_eq!((nodes[4 * 12], nodes[16 * 12]), (2, 10));
}

#[test]
fn a_burst_that_comes_faster_than_nodes_loses_requests_only_after_the_timeout() {
    let day = day(Traffic::Weibull, 20_000.0, true);
    assert_eq!(day.hit_rates.iter().copied().fold(0.0, f64::max), 20_000.0);
    let losing: Vec<_> = day.planned.steps.iter().filter(|step| step.served < 1.0).collect();
    assert!(!losing.is_empty());
    assert!(losing.iter().all(|step| step.response_time_s > Some(120.0)));
}

#[test]
fn a_day_without_requests_keeps_the_fewest_nodes() {
    let day = day(Traffic::Pareto, 0.0, true);
    assert_eq!((day.node_hours, day.planned.served), (48.0, 1.0));
}
