//! What makes two builds the same. A change here makes every site build everything again.

use sha2::{Digest, Sha256};

use crate::bundle::Bundle;
use crate::document::Statement;
use crate::merge::Definitions;

#[derive(Default)]
pub(crate) struct Hasher(Sha256);

impl Hasher {
    /// Each field carries its length, so that no two sequences of fields read alike.
    pub(crate) fn add(&mut self, fields: &[&str]) {
        for field in fields {
            self.0.update((field.len() as u64).to_le_bytes());
            self.0.update(field);
        }
    }

    pub(crate) fn finish(self) -> String {
        hex::encode(self.0.finalize())
    }

    fn add_steps(&mut self, steps: &[Statement]) {
        for step in steps {
            self.add(&["step", step.element, &step.text]);
            step.attributes.iter().for_each(|(name, value)| self.add(&["attribute", name, value]));
            self.add_steps(&step.then);
            self.add_steps(&step.otherwise);
        }
        self.add(&["end"]);
    }
}

/// Hashes the definitions and the contents of local packages, but not their file names or lines.
pub(crate) fn fingerprint(definitions: &Definitions, bundle: &Bundle) -> String {
    let mut hasher = Hasher::default();
    // A model describes the application and changes nothing in it.
    for (name, entry) in definitions.properties.iter().filter(|it| it.0 != "software.model") {
        hasher.add(&["property", name, &entry.item.value]);
    }
    for (name, entry) in &definitions.actions {
        hasher.add(&["action", name]);
        hasher.add_steps(&entry.item.body);
    }
    for reference in &bundle.local.references {
        hasher.add(&["local", &reference.written]);
        for file in reference.files.iter().flatten() {
            let kind = if file.executable { "executable" } else { "file" };
            hasher.add(&[kind, &file.within.to_string_lossy(), &file.package.sha256]);
        }
    }
    hasher.finish()
}
