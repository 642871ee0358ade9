//! Reading all that the core needs to carry on after a start.

use topcluster_control::{RecordKey, SiteSecret, Stored};

use super::Archive;
use crate::backup::RESTORED;
use crate::store::{StoreError, Table};

impl Archive {
    pub(crate) fn load(&self) -> Result<Stored, StoreError> {
        let mut stored =
            Stored { is_backup: self.store.has(Table::META, RESTORED)?, ..Stored::default() };
        for entry in self.store.entries(Table::STATE) {
            let (name, record) = entry?;
            stored.records.push((serde_json::from_slice(&name)?, record.to_vec()));
        }
        for entry in self.store.entries(Table::BUNDLES) {
            let (hash, bundle) = entry?;
            stored.bundles.insert(String::from_utf8_lossy(&hash).into(), bundle.to_vec());
        }
        for (key, _) in &stored.records {
            if let RecordKey::Array(id) = *key {
                stored.sources.insert(id, self.source(id).map_err(Into::into));
            }
        }
        Ok(stored)
    }

    /// Makes the secret at a store's first start.
    pub(crate) fn site_secret(&self) -> Result<SiteSecret, StoreError> {
        let mut key = [0; 64];
        match self.store.get::<String>(Table::META, "secret")? {
            Some(text) => hex::decode_to_slice(text, &mut key)
                .map_err(|_| StoreError::Missing("a readable site secret".into()))?,
            None => {
                getrandom::fill(&mut key)?;
                self.store
                    .write(|changes| changes.put(Table::META, "secret", &hex::encode(key)))?;
            }
        }
        Ok(SiteSecret::new(key))
    }
}
