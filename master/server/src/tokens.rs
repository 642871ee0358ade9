//! Tokens that stand for an account over the network. Only their hashes are stored. All
//! of it blocks.

use std::time::SystemTime;

use sha2::{Digest, Sha256};
use topcluster_api::{IssuedToken, Token};

use crate::store::{Store, StoreError, Table};

/// So that scanners for leaked secrets can be taught to find one.
const PREFIX: &str = "topcluster_";
/// A token's id is the start of its hash.
pub(crate) const ID_LENGTH: usize = 12;

#[derive(serde::Serialize, serde::Deserialize)]
struct Stored {
    sha256: String,
    token: Token,
    /// Its user made it, so it is good only on the socket for tunnels.
    #[serde(default)]
    is_for_tunnel: bool,
}

fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

pub(crate) fn id_of(secret: &str) -> String {
    hash(secret)[..ID_LENGTH].into()
}

impl Store {
    /// A user has one token for tunnels, the latest.
    pub(crate) fn issue_token(
        &self,
        user: String,
        note: String,
        expires: SystemTime,
        is_for_tunnel: bool,
    ) -> Result<IssuedToken, StoreError> {
        let mut random = [0; 32];
        getrandom::fill(&mut random)?;
        let secret = format!("{PREFIX}{}", hex::encode(random));
        let sha256 = hash(&secret);
        let token = Token { id: sha256[..ID_LENGTH].into(), user, note, expires };
        self.write(|changes| {
            for old in self.scan::<Stored>(Table::TOKENS, b"", b"") {
                let old = old?;
                let is_replaced =
                    is_for_tunnel && old.is_for_tunnel && old.token.user == token.user;
                if is_replaced || old.token.expires < SystemTime::now() {
                    changes.delete(Table::TOKENS, &old.token.id);
                }
            }
            changes.put(
                Table::TOKENS,
                &token.id,
                &Stored { sha256, token: token.clone(), is_for_tunnel },
            )
        })?;
        Ok(IssuedToken { token, secret })
    }

    pub(crate) fn tokens(&self) -> Result<Vec<Token>, StoreError> {
        self.scan::<Stored>(Table::TOKENS, b"", b"").map(|stored| Ok(stored?.token)).collect()
    }

    /// Returns whether there was such a token.
    pub(crate) fn revoke_token(&self, id: &str) -> Result<bool, StoreError> {
        self.write(|changes| {
            self.has(Table::TOKENS, id).inspect(|_| changes.delete(Table::TOKENS, id))
        })
    }

    pub(crate) fn valid_token(
        &self,
        secret: &str,
        in_tunnel: bool,
    ) -> Result<Option<Token>, StoreError> {
        let sha256 = hash(secret);
        let found: Option<Stored> = self.get(Table::TOKENS, &sha256[..ID_LENGTH])?;
        let valid = found.filter(|it| it.sha256 == sha256 && SystemTime::now() < it.token.expires);
        Ok(valid.filter(|stored| in_tunnel || !stored.is_for_tunnel).map(|stored| stored.token))
    }
}
