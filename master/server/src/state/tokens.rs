//! Tokens that stand for an account over the network. Only their hashes are stored.

use std::io;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::State;
use crate::store::{StoreError, Table};
use crate::views::{IssuedToken, Token};

/// So that scanners for leaked secrets can be taught to find one.
const PREFIX: &str = "topcluster_";
/// A token's id is the start of its hash.
const ID_LENGTH: usize = 12;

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

impl State {
    /// A user has one token for tunnels, the latest.
    pub(crate) fn issue_token(
        &mut self,
        user: String,
        note: String,
        expires: SystemTime,
        is_for_tunnel: bool,
    ) -> Result<IssuedToken, StoreError> {
        for old in self.store.all::<Stored>(Table::Tokens)? {
            let is_replaced = is_for_tunnel && old.is_for_tunnel && old.token.user == user;
            if is_replaced || old.token.expires < SystemTime::now() {
                self.store.delete(Table::Tokens, &old.token.id);
            }
        }
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
        let secret = format!("{PREFIX}{}", hex::encode(random));
        let sha256 = hash(&secret);
        let token = Token { id: sha256[..ID_LENGTH].into(), user, note, expires };
        self.store.put(
            Table::Tokens,
            &token.id,
            &Stored { sha256, token: token.clone(), is_for_tunnel },
        )?;
        Ok(IssuedToken { token, secret })
    }

    pub(crate) fn tokens(&self) -> Result<Vec<Token>, StoreError> {
        let stored: Vec<Stored> = self.store.all(Table::Tokens)?;
        Ok(stored.into_iter().map(|stored| stored.token).collect())
    }

    /// Whether there was one.
    pub(crate) fn revoke_token(&mut self, id: &str) -> Result<bool, StoreError> {
        let found: Option<Stored> = self.store.get(Table::Tokens, id)?;
        self.store.delete(Table::Tokens, id);
        Ok(found.is_some())
    }

    pub(crate) fn valid_token(
        &self,
        secret: &str,
        in_tunnel: bool,
    ) -> Result<Option<Token>, StoreError> {
        let sha256 = hash(secret);
        let found: Option<Stored> = self.store.get(Table::Tokens, &sha256[..ID_LENGTH])?;
        let valid = found.filter(|it| it.sha256 == sha256 && SystemTime::now() < it.token.expires);
        Ok(valid.filter(|stored| in_tunnel || !stored.is_for_tunnel).map(|stored| stored.token))
    }
}
