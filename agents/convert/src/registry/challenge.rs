//! What a registry asks for in `WWW-Authenticate`.

use reqwest::Url;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};

pub(super) enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String> },
}

impl Challenge {
    /// Prefers a token, which can be had without a log-in.
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let values = || headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
        let is_basic = |value: &str| value.to_ascii_lowercase().starts_with("basic");
        values().find_map(bearer).or_else(|| values().any(is_basic).then_some(Self::Basic))
    }
}

fn bearer(value: &str) -> Option<Challenge> {
    let mut rest = &value[value.to_ascii_lowercase().find("bearer ")? + "bearer ".len()..];
    let (mut realm, mut service) = (None, None);
    while let Some((key, after)) = rest.split_once('=') {
        let value;
        (value, rest) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        match &*key.trim_matches([' ', ',']).to_ascii_lowercase() {
            "realm" => realm = Url::parse(value.trim()).ok(),
            "service" => service = Some(value.trim().into()),
            _ => {}
        }
    }
    Some(Challenge::Bearer { realm: realm?, service })
}
