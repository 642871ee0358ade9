//! Per-attempt secrets, derived from one stored key so that none of them needs storing.

use hmac::{Hmac, Mac};
use sha2::Sha256;
use topcluster_model::AttemptId;

#[derive(Clone)]
pub struct SiteSecret(Hmac<Sha256>);

impl SiteSecret {
    pub fn new(key: [u8; 64]) -> Self {
        Self(Hmac::new(&key.into()))
    }

    /// Shows that a keeper was started by our placeholder.
    pub fn keeper_token(&self, attempt: AttemptId) -> String {
        hex::encode(self.mac("keeper", attempt).finalize().into_bytes())
    }

    pub(crate) fn is_keeper_token(&self, attempt: AttemptId, token: &str) -> bool {
        hex::decode(token).is_ok_and(|tag| self.mac("keeper", attempt).verify_slice(&tag).is_ok())
    }

    /// Shared by an attempt's nodes, for starting processes on each other.
    pub(crate) fn remote_start(&self, attempt: AttemptId) -> String {
        hex::encode(self.mac("remote-start", attempt).finalize().into_bytes())
    }

    fn mac(&self, purpose: &str, attempt: AttemptId) -> Hmac<Sha256> {
        self.0.clone().chain_update(format!("{purpose} {attempt}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_good_for_its_own_attempt_only_and_after_a_restart() {
        let (first, second) = ("1.1".parse().unwrap(), "1.2".parse().unwrap());
        let token = SiteSecret::new([7; 64]).keeper_token(first);
        let reloaded = SiteSecret::new([7; 64]);
        assert!(reloaded.is_keeper_token(first, &token));
        assert!(!reloaded.is_keeper_token(second, &token));
        assert!(!reloaded.is_keeper_token(first, ""));
    }
}
