//! What a document is read into.

/// Lines and columns count from 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub(crate) const START: Self = Self { line: 1, column: 1 };

    pub(crate) fn after(self, text: &str) -> Self {
        text.chars().fold(self, |Self { line, column }, character| match character {
            '\n' => Self { line: line.saturating_add(1), column: 1 },
            _ => Self { line, column: column.saturating_add(1) },
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribute {
    /// The name without its prefix.
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Element {
    /// The URI, empty for an element in no namespace.
    pub namespace: String,
    /// The name without its prefix.
    pub name: String,
    /// The attributes, except for namespace declarations.
    pub attributes: Vec<Attribute>,
    pub children: Vec<Element>,
    /// The element's own text and CDATA, untrimmed, with every line end as `\n`.
    pub text: String,
    /// The position of the opening `<`.
    pub position: Position,
}

impl Element {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        let found = self.attributes.iter().find(|attribute| attribute.name == name)?;
        Some(&found.value)
    }
}
