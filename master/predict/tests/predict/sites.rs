//! The site file.

use topcluster_predict::{Network, Wire};

use crate::examples::checkout;
use crate::support::*;

#[test]
fn the_example_is_read_in_seconds_and_bytes_however_it_was_saved() {
    let text = std::fs::read_to_string(checkout("examples/sites/two-clusters.toml")).unwrap();
    for text in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let site = site(&text);
        assert_eq!(site.hosts.len(), 32);
        assert_eq!((&*site.hosts[4].name, site.hosts[4].load), ("busy1", 6.0));
        assert_eq!(site.links[&(0, 1)], Wire { latency: 5e-3, bandwidth: 125e6 });
    }
}

#[test]
fn a_mistake_is_reported_with_its_line_and_cause() {
    for (text, expected) in [
        (r#"hosts = [{ name = "a", cpu = 2 }]"#, "unknown field `cpu`"),
        (r#"hosts = [{ name = "a", cpus = 0 }]"#, "`cpus` must be from 1 to 4096, not 0"),
        (r#"hosts = [{ name = "a", cpus = 1, speed = nan }]"#, "not NaN"),
        (r#"hosts = [{ name = "a", cpus = 1, count = 4000000000 }]"#, "over the limit of 20000"),
        (r#"hosts = [{ name = "a", cpus = 1, count = 0 }]"#, "`count` must be at least 1"),
        (r#"hosts = [{ name = "a", cpus = 1, cluster = "sit" }]"#, "did you mean `site`?"),
        (r#"hosts = [{ name = "a", cpus = 1 }, { name = "a", cpus = 1 }]"#, "already defined"),
        (r#"clusters = [{ name = "a", latency_ms = -1 }]"#, "must be from 0 to 1000000, not -1"),
        (r#"hosts = [{ name = "a", cpus = "2" }]"#, "expected a count"),
        ("version = 2", "version 1 of the format, not 2"),
    ] {
        let message = placed(Network::read(format!("# A site.\n{text}").as_bytes()));
        assert!(message.starts_with("2: ") && message.contains(expected), "{text}: {message}");
    }
    assert_eq!(placed(Network::read(b"")), "0: the site has no hosts");
}
