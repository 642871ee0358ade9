//! Names and values that need not be UTF-8, carried as text.
//!
//! Paths, variables and scripts are bytes to a scheduler, and text to JSON and the store. A byte
//! that is not part of a character travels as one of Unicode's last 128 private characters.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// A byte of 0x80 or more is carried as the character `BASE` plus that byte.
const BASE: u32 = 0x10_FF00;

fn stands_for(character: char) -> Option<u8> {
    let byte = u8::try_from(u32::from(character).checked_sub(BASE)?).ok()?;
    (!byte.is_ascii()).then_some(byte)
}

pub fn escape(bytes: &[u8]) -> String {
    let stand_in = |byte: u8| char::from_u32(BASE + u32::from(byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match stands_for(character) {
                Some(_) => text.extend(character.to_string().bytes().filter_map(stand_in)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().copied().filter_map(stand_in));
    }
    text
}

pub fn unescape(text: &str) -> OsString {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match stands_for(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    OsString::from_vec(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_and_text_is_untouched() {
        assert_eq!(escape("żółć/%j".as_bytes()), "żółć/%j");
        for bytes in [b"caf\xe9", &b"\xff\xc3"[..], "\u{10ffe9}\u{10ff41}".as_bytes()] {
            assert_eq!(unescape(&escape(bytes)).into_vec(), bytes);
        }
    }
}
