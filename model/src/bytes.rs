//! A user's text in whatever encoding it has.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// It is stored and sent as a string if it is UTF-8, and otherwise as `{"hex": "…"}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Form", try_from = "Form")]
pub struct Bytes(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string, or its bytes as {\"hex\": \"…\"}")]
enum Form {
    Text(String),
    Other(Hex),
}

#[derive(Serialize, Deserialize)]
struct Hex {
    hex: String,
}

impl Bytes {
    pub fn lossy(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<&str> for Bytes {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<Bytes> for Form {
    fn from(Bytes(bytes): Bytes) -> Self {
        match String::from_utf8(bytes) {
            Ok(text) => Self::Text(text),
            Err(error) => Self::Other(Hex { hex: hex::encode(error.into_bytes()) }),
        }
    }
}

impl TryFrom<Form> for Bytes {
    type Error = hex::FromHexError;

    fn try_from(form: Form) -> Result<Self, Self::Error> {
        match form {
            Form::Text(text) => Ok(Self(text.into())),
            Form::Other(Hex { hex }) => hex::decode(hex).map(Self),
        }
    }
}
