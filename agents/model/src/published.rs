//! What `--publish` takes.

pub const MOST_PUBLISHED_PORTS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPort {
    #[error(
        "`{0}` cannot be published: give a port from 1024 to 65535, which the host will have too"
    )]
    Number(String),
    #[error("at most {MOST_PUBLISHED_PORTS} ports can be published")]
    TooMany,
}

/// Reads ports with commas or spaces between them.
pub fn published_ports(list: &str) -> Result<Vec<u16>, BadPort> {
    let words = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|it| !it.is_empty());
    let port = |word: &str| {
        word.parse().ok().filter(|port| *port >= 1024).ok_or_else(|| BadPort::Number(word.into()))
    };
    let mut ports = words.map(port).collect::<Result<Vec<u16>, _>>()?;
    ports.sort_unstable();
    ports.dedup();
    if ports.len() > MOST_PUBLISHED_PORTS { Err(BadPort::TooMany) } else { Ok(ports) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ports_that_a_user_may_listen_on_are_published() {
        assert_eq!(published_ports("8888, 6006,8888"), Ok(vec![6006, 8888]));
        for bad in ["80", "8888:80", "65536"] {
            assert_eq!(published_ports(bad), Err(BadPort::Number(bad.into())));
        }
    }
}
