//! What the host knows of other machines' names, for guests to know the same.

use std::fs;
use std::net::IpAddr;

/// A guest reads them all at each look-up.
const MOST_HOSTS: usize = 4096;

fn setting(name: &str) -> Vec<String> {
    let text = fs::read("/etc/resolv.conf").unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let lines = text.lines().map(str::split_whitespace);
    let values = lines.filter_map(|mut words| (words.next()? == name).then_some(words));
    values.flatten().map(Into::into).collect()
}

pub(crate) fn name_servers() -> Vec<IpAddr> {
    setting("nameserver").iter().filter_map(|server| server.parse().ok()).collect()
}

pub(crate) fn search_domains() -> Vec<String> {
    [setting("search"), setting("domain")].concat()
}

/// The other machines in `/etc/hosts`, where many clusters keep all of their names.
pub(crate) fn listed_hosts() -> Vec<(String, IpAddr)> {
    hosts_in(&String::from_utf8_lossy(&fs::read("/etc/hosts").unwrap_or_default()))
}

fn hosts_in(text: &str) -> Vec<(String, IpAddr)> {
    let lines = text.lines().filter_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address: IpAddr = words.next()?.parse().ok()?;
        (address.is_ipv4() && !address.is_loopback())
            .then(|| words.map(move |name| (name.into(), address)))
    });
    lines.flatten().take(MOST_HOSTS).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_other_machines_that_a_guest_can_reach_are_listed() {
        let text = "127.0.1.1 host1\n::1 lo\n# 10.0.0.9 old\n10.0.0.1\tfront front.site # ours\r\n";
        let front = |name: &str| (name.to_owned(), [10, 0, 0, 1].into());
        assert_eq!(super::hosts_in(text), [front("front"), front("front.site")]);
    }
}
