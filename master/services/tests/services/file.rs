use topcluster_services::{MAX_FILE_BYTES, Service};

use crate::{SOCIAL_NEWS, rate, service};

const WEB: &str = "name = 's'\n[[component]]\nname = 'web'\nrate_in = 1\n";

#[test]
fn a_mistake_is_reported_with_its_line_and_cause() {
    let db = "[[component]]\nname = 'db'\nrate_in = 1\n";
    let cases = [
        ("lod = 1", 5, "unknown field `lod`"),
        ("load = '1'", 5, "expected a number without quotes"),
        ("load =\u{a0}1", 5, "U+00A0 on this line"),
        ("command = “serve”", 5, "U+201C on this line"),
        ("load = -1", 5, "-1 is not a number from"),
        ("load = nan", 5, "NaN is not a number from"),
        ("load = 101", 3, "more load than the threshold"),
        ("calls = ['db']", 5, "no component `db`; there are: web"),
        ("calls = ['web']", 3, "`web` calls itself"),
        (&format!("calls = ['db']\n{db}calls = ['web']"), 3, "`web` calls itself"),
        ("health.http = 'health'", 3, "must be a path"),
        ("[[component]]\nname = 'WEB'\nrate_in = 1", 6, "an earlier component has the name"),
        ("[[component]]\nname = 'a b'\nrate_in = 1", 6, "\"a b\" is not a name"),
        (&format!("port = 8080\n{db}port = 8080"), 7, "has the `port` of `db`"),
        ("port = 80", 3, "needs root"),
        ("start_within = '0s'", 3, "`start_within` of `web` must be"),
        ("[traffic]\nmetric = 'rate(hits[5m])'", 6, "is not a metric"),
        ("[nodes]\nmin = 20", 5, "`min`, 20, is more than `max`, 16"),
        ("[nodes]\nmax = 501", 5, "at most 500"),
        ("[nodes]\nwall_time = '15m'", 5, "more than twice `lead_time`"),
        ("[traffic]\nurl = 'file:///etc/passwd'", 5, "must start with http"),
        ("[traffic]\ninterval = '0s'", 5, "`interval` must be from"),
        ("[[node_class]]\nname = 'x'\nloads.db = 1", 6, "no component `db`"),
    ];
    for (lines, line, cause) in cases {
        let error = Service::parse(format!("{WEB}{lines}").as_bytes()).unwrap_err();
        assert!(error.line == line && error.to_string().contains(cause), "{lines}: {error:?}");
    }
}

#[test]
fn a_file_saved_on_windows_gives_the_same_plan() {
    let plan = |text: &str| format!("{:?}", service(text).plan(rate(5000.0), None, 0));
    assert_eq!(plan(&format!("\u{feff}{}", SOCIAL_NEWS.replace('\n', "\r\n"))), plan(SOCIAL_NEWS));
}

#[test]
fn another_encoding_is_named() {
    let error = Service::parse(b"name = 's'\n# caf\xe9").unwrap_err();
    assert!(error.line == 2 && error.to_string().contains("UTF-8"), "{error:?}");
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let error = Service::parse(&vec![b'#'; MAX_FILE_BYTES + 1]).unwrap_err();
    assert!(error.to_string().contains("at most 1 MiB"));
}
