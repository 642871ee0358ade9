//! The names that we give to queues and to sets of hosts.

use sha2::{Digest, Sha256};

use super::records::Record;

/// With a digest, this prefix fills the 15 characters that a queue's name may have.
const QUEUE_PREFIX: &str = "tc_";

/// Twelve hexadecimal digits that stand for these names.
pub(super) fn digest<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    hex::encode(&Sha256::digest(names.into_iter().collect::<Vec<_>>().join(" "))[..6])
}

/// A queue is named after its job's first node, so that it can be found from the nodes alone.
pub(super) fn queue_of(site: &str, node: &str) -> String {
    format!("{QUEUE_PREFIX}{}", digest([site, node]))
}

pub(super) fn is_guest(node: &Record) -> bool {
    let digest = node.get("queue").strip_prefix(QUEUE_PREFIX);
    digest.is_some_and(|it| it.len() == 12 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
