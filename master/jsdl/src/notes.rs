//! What is said about a document without refusing it.

use topcluster_xml::Element;

use crate::description::Located;
use crate::limits::MAX_NOTES;

#[derive(Clone, Debug, Default)]
pub(crate) struct Notes {
    pub(crate) warnings: Vec<Located<String>>,
    pub(crate) unsupported: Vec<Located<String>>,
}

impl Notes {
    /// The job can run all the same.
    pub(crate) fn warn(&mut self, element: &Element, sentence: String) {
        self.warn_on(element.position.line, sentence);
    }

    /// The job must not run, because it would not get what it asks for.
    pub(crate) fn cannot_honour(&mut self, element: &Element, sentence: String) {
        self.cannot_honour_on(element.position.line, sentence);
    }

    pub(crate) fn warn_on(&mut self, line: u32, sentence: String) {
        add(&mut self.warnings, line, sentence);
    }

    pub(crate) fn cannot_honour_on(&mut self, line: u32, sentence: String) {
        add(&mut self.unsupported, line, sentence);
    }

    pub(crate) fn has_room(&self) -> bool {
        self.warnings.len() <= MAX_NOTES
    }

    pub(crate) fn sort(&mut self) {
        self.warnings.sort_by_key(|note| note.line);
        self.unsupported.sort_by_key(|note| note.line);
    }
}

fn add(notes: &mut Vec<Located<String>>, line: u32, sentence: String) {
    if notes.len() < MAX_NOTES {
        notes.push(Located { value: sentence, line });
    } else if notes.len() == MAX_NOTES {
        let value = format!("there is more of this kind; only {MAX_NOTES} are listed");
        notes.push(Located { value, line });
    }
}
