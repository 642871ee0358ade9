//! The masters' addresses, as a configuration gives them.

use serde::{Deserialize, Deserializer, de};

#[derive(Deserialize)]
#[serde(untagged)]
enum Given {
    One(String),
    Several(Vec<String>),
}

/// Reads `HOST:PORT`, or a list with at least one.
pub fn masters<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    let addresses = match Given::deserialize(value) {
        Ok(Given::One(address)) => vec![address],
        Ok(Given::Several(addresses)) if !addresses.is_empty() => addresses,
        _ => return Err(de::Error::custom("give HOST:PORT, or a list of them")),
    };
    let is_address = |text: &str| {
        let parts = text.rsplit_once(':').filter(|_| !text.contains([',', ' ', '/']));
        parts.is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    match addresses.iter().find(|text| !is_address(text)) {
        Some(text) if text.contains(',') => Err(de::Error::custom(format!(
            "`{text}` is not HOST:PORT; write several as [\"HOST:PORT\", \"HOST:PORT\"]"
        ))),
        Some(text) => Err(de::Error::custom(format!("`{text}` is not HOST:PORT"))),
        None => Ok(addresses),
    }
}
