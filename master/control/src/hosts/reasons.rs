//! Text that comes from a job's nodes.

/// Of a node's reason for a failure the end is kept, since that is where a log says what went wrong.
const MAX_REASON_BYTES: usize = 8 << 10;

/// Admins read these on their terminals, where a guest must not be able to write control codes.
pub(crate) fn printable_end(text: &str) -> String {
    let start =
        (text.len().saturating_sub(MAX_REASON_BYTES)..).find(|at| text.is_char_boundary(*at));
    text[start.unwrap_or(0)..].replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}
