//! A structured value as the bytes of a call's reply.

use std::io;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error(transparent)]
    Unwritable(#[from] rmp_serde::encode::Error),
    #[error(transparent)]
    Unreadable(#[from] rmp_serde::decode::Error),
}

impl From<PackError> for io::Error {
    fn from(error: PackError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

pub fn pack(value: &impl Serialize) -> Result<Bytes, PackError> {
    Ok(rmp_serde::to_vec_named(value)?.into())
}

pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, PackError> {
    Ok(rmp_serde::from_slice(bytes)?)
}
