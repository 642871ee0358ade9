//! Why a document is refused.

use crate::tree::Position;

/// Displays the cause alone: the caller knows the file's name and adds the position.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}")]
pub struct XmlError {
    pub position: Position,
    pub kind: XmlErrorKind,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum XmlErrorKind {
    #[error("the document is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("elements are nested deeper than the limit of {0}")]
    TooDeep(usize),
    #[error("the document has more elements than the limit of {0}")]
    TooManyElements(usize),
    #[error("a namespace URI is longer than the limit of {0} bytes")]
    LongNamespace(usize),
    #[error("this line is not valid {0}; save the file as UTF-8")]
    Undecodable(&'static str),
    #[error("a document cannot hold a NUL character; if the file is text, save it as UTF-8")]
    Nul,
    #[error("the document has no XML element")]
    Empty,
    #[error("DTDs, entity definitions and external entities are not accepted; remove the DOCTYPE")]
    Dtd,
    #[error("&{0}; is not one of XML's entities; write the character itself, or &amp; for &")]
    UnknownEntity(String),
    #[error("a & must be written as &amp;")]
    BareAmpersand,
    #[error("a < that does not open an element must be written as &lt;")]
    BareLessThan,
    #[error("an attribute's value is in curly quotes ({0}); use straight quotes (\")")]
    CurlyQuotes(char),
    #[error("an attribute of <{0}> is not written as name=\"value\"")]
    MalformedAttribute(String),
    #[error("the attribute {0} is given twice")]
    DuplicateAttribute(String),
    #[error("the prefix {0} is not declared; add xmlns:{0}=\"...\" to the root element")]
    UndeclaredPrefix(String),
    #[error("</{found}> does not close <{open}> of line {line}")]
    Mismatched { found: String, open: String, line: u32 },
    #[error("<{0}> is never closed")]
    Unclosed(String),
    #[error("there is text outside the root element")]
    TextOutsideRoot,
    #[error("<{0}> is a second root element; a file holds one document")]
    SecondRoot(String),
    #[error("malformed XML: {0}")]
    Malformed(String),
}
