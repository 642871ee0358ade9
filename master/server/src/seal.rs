//! Encrypting what must not be in the store or a backup in the clear. The key is in neither.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum SealError {
    #[error("the master cannot use {}, its key for staging passwords (`jobs.staging_key`): {cause}", path.display())]
    Key { path: PathBuf, cause: io::Error },
    #[error("its staging passwords were stored under another key than {}; submit it again", .0.display())]
    OtherKey(PathBuf),
    #[error("its {} differs from the active master's; give both the one under which the open jobs came", .0.display())]
    NotShared(PathBuf),
    #[error("staging passwords cannot be encrypted: {0}")]
    Cipher(#[from] aws_lc_rs::error::Unspecified),
}

/// No key opens the default.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sealed {
    nonce: String,
    text: String,
}

/// Its key is made when it is first needed.
pub(crate) struct Seal {
    path: PathBuf,
    key: OnceLock<RandomizedNonceKey>,
}

impl Seal {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, key: OnceLock::new() }
    }

    /// Once this has succeeded, so does `close`.
    pub(crate) fn prepare(&self) -> Result<(), SealError> {
        self.key().map(drop)
    }

    fn key(&self) -> Result<&RandomizedNonceKey, SealError> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let key = load_or_create(&self.path)
            .map_err(|cause| SealError::Key { path: self.path.clone(), cause })?;
        Ok(self.key.get_or_init(|| key))
    }

    pub(crate) fn close(&self, mut text: Vec<u8>) -> Result<Sealed, SealError> {
        let nonce = self.key()?.seal_in_place_append_tag(Aad::empty(), &mut text)?;
        Ok(Sealed { nonce: hex::encode(nonce.as_ref()), text: hex::encode(text) })
    }

    pub(crate) fn open(&self, sealed: &Sealed) -> Result<Vec<u8>, SealError> {
        let key = self.key()?;
        let open = || {
            let nonce: [u8; NONCE_LEN] = hex::decode(&sealed.nonce).ok()?.try_into().ok()?;
            let mut text = hex::decode(&sealed.text).ok()?;
            Some(key.open_in_place(Nonce::from(&nonce), Aad::empty(), &mut text).ok()?.to_vec())
        };
        open().ok_or_else(|| SealError::OtherKey(self.path.clone()))
    }
}

/// Gives a standby the active master's key, unless it has one of its own.
pub(crate) fn adopt(path: &Path, text: &str) -> Result<(), SealError> {
    let adopt = || {
        if !path.try_exists()? {
            write_new(path, text.trim())?;
        }
        fs::read_to_string(path)
    };
    let own = adopt().map_err(|cause| SealError::Key { path: path.into(), cause })?;
    (own.trim() == text.trim()).then_some(()).ok_or_else(|| SealError::NotShared(path.into()))
}

fn write_new(path: &Path, key: &str) -> io::Result<()> {
    let directory = std::path::absolute(path)?.with_file_name("");
    let mut draft = tempfile::NamedTempFile::new_in(&directory)?;
    writeln!(draft, "{key}")?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path)?;
    fs::File::open(directory)?.sync_all()
}

fn load_or_create(path: &Path) -> io::Result<RandomizedNonceKey> {
    if !path.try_exists()? {
        let mut key = [0; 32];
        getrandom::fill(&mut key)?;
        write_new(path, &hex::encode(key))?;
    }
    let key = hex::decode(fs::read_to_string(path)?.trim()).ok();
    let key = key.and_then(|key| RandomizedNonceKey::new(&AES_256_GCM, &key).ok());
    key.ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "it is not 64 hexadecimal digits"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn only_the_same_key_file_opens_what_was_sealed() {
        let directory = tempfile::tempdir().unwrap();
        let seal = |name| Seal::new(directory.path().join(name));
        let sealed = seal("key").close("me:secret".into()).unwrap();
        assert!(!sealed.text.contains(&hex::encode("secret")));
        assert_eq!(directory.path().join("key").metadata().unwrap().mode() & 0o77, 0);
        assert_eq!(seal("key").open(&sealed).unwrap(), b"me:secret");
        assert!(matches!(seal("other").open(&sealed), Err(SealError::OtherKey(_))));
        assert!(matches!(seal("no/directory").prepare(), Err(SealError::Key { .. })));

        let text = fs::read_to_string(directory.path().join("key")).unwrap();
        adopt(&directory.path().join("standby"), &text).unwrap();
        assert_eq!(seal("standby").open(&sealed).unwrap(), b"me:secret");
        let own = adopt(&directory.path().join("other"), &text);
        assert!(matches!(own, Err(SealError::NotShared(_))));
    }
}
