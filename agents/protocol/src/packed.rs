//! A structured value as the bytes of a call's reply.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn pack(value: &impl Serialize) -> Result<Bytes, String> {
    rmp_serde::to_vec_named(value).map(Into::into).map_err(|error| error.to_string())
}

pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    rmp_serde::from_slice(bytes).map_err(|error| error.to_string())
}
