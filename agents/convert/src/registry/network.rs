//! How the owner reaches a registry: through which proxy, and whether without TLS.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::{Client, NoProxy, Proxy, Url};
use serde::Deserialize;
use topcluster_fetch::{HttpError, direct_client};
use topcluster_model::Reference;

use super::trust;
use crate::access::Access;
use crate::error::Cause;
use crate::files;

const CONNECT_LIMIT: Duration = Duration::from_secs(8);
const STALL_LIMIT: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default)]
struct RegistriesConf {
    registry: Vec<RegistryTable>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RegistryTable {
    prefix: Option<String>,
    location: String,
    insecure: bool,
}

pub(super) fn client(registry: &str, access: &Access) -> Result<Client, Cause> {
    let mut builder = direct_client(None)?
        .tls_backend_preconfigured(trust::tls(registry, access)?)
        .connect_timeout(CONNECT_LIMIT)
        .read_timeout(STALL_LIMIT);
    for proxy in proxies(access)? {
        builder = builder.proxy(proxy);
    }
    Ok(builder.build().map_err(HttpError::from)?)
}

/// As in container tools, loopback is never reached through a proxy. SOCKS proxies are passed over.
fn proxies(access: &Access) -> Result<Vec<Proxy>, Cause> {
    let exceptions =
        access.variable("no_proxy").or(access.variable("NO_PROXY")).unwrap_or_default();
    let mut hosts = vec!["localhost", "127.0.0.0/8", "::1"];
    for host in exceptions.split([',', ' ']).filter(|host| !host.is_empty()) {
        match host.split_once(':') {
            _ if host == "*" => return Ok(Vec::new()),
            Some((host, port)) if port.parse::<u16>().is_ok() => hosts.push(host),
            _ => hosts.push(host),
        }
    }
    let hosts: Vec<_> = hosts.iter().map(|host| host.trim_start_matches('*')).collect();
    let mut proxies = Vec::new();
    for [lower, upper] in [["https_proxy", "HTTPS_PROXY"], ["http_proxy", "HTTP_PROXY"]] {
        let names = [lower, upper, "all_proxy", "ALL_PROXY"].into_iter();
        let mut set = names.filter_map(|name| Some((name, access.variable(name)?)));
        if let Some((name, url)) = set.find(|(_, url)| !url.starts_with("socks")) {
            let proxy = if lower == "https_proxy" { Proxy::https(url) } else { Proxy::http(url) };
            let proxy = proxy.map_err(|_| Cause::Proxy(name))?;
            proxies.push(proxy.no_proxy(NoProxy::from_string(&hosts.join(","))));
        }
    }
    Ok(proxies)
}

/// Whether the owner or the site allows plain HTTP to the registry at `url`.
pub(super) fn allows_plain(url: &Url, image: &Reference, access: &Access) -> Result<bool, Cause> {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_on = |name| {
        let value = access.variable(name).filter(|_| !access.is_restricted).map(str::to_lowercase);
        value.is_some_and(|value| !["0", "f", "false", "no"].contains(&&*value))
    };
    if host == "localhost"
        || address.is_ok_and(|address| address.is_loopback())
        || is_on("APPTAINER_NO_HTTPS")
        || is_on("APPTAINER_NOHTTPS")
    {
        return Ok(true);
    }
    let own =
        (!access.is_restricted).then(|| access.home.join(".config/containers/registries.conf"));
    for file in own.into_iter().chain(["/etc/containers/registries.conf".into()]) {
        let settings: RegistriesConf = toml::from_str(&files::settings(&file).unwrap_or_default())
            .map_err(|error| Cause::Settings { file, problem: error.message().into() })?;
        let tables = settings.registry.iter();
        let tables = tables.map(|it| (it.prefix.as_ref().unwrap_or(&it.location), it.insecure));
        let matching = tables.filter(|(prefix, _)| match prefix.strip_prefix('*') {
            Some(domain) => domain.starts_with('.') && host.ends_with(domain),
            None => image.is_under(prefix),
        });
        if let Some((_, is_insecure)) = matching.max_by_key(|(prefix, _)| prefix.len()) {
            return Ok(is_insecure);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use topcluster_model::ImageSource;

    use super::*;

    #[test]
    fn an_owner_cannot_turn_off_tls_towards_a_registry_that_the_site_lists() {
        let Ok(ImageSource::Registry(image)) = "docker://registry.test/a".parse() else { panic!() };
        let variables = [("APPTAINER_NO_HTTPS".into(), "1".into())].into();
        let (url, access) =
            ("https://registry.test".parse().unwrap(), Access { variables, ..Access::default() });
        assert!(allows_plain(&url, &image, &access).unwrap());
        assert!(!allows_plain(&url, &image, &Access { is_restricted: true, ..access }).unwrap());
    }
}
