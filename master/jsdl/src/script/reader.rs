//! What the readers of `#SBATCH` and `#PBS` lines share.

use topcluster_model::SchedulerKind;

use super::batch::Batch;
use crate::description::{Directive, Located};
use crate::error::{ReadError, Result, excerpt};
use crate::order::Order;
use crate::settings::Settings;

/// A directive's option with its value, which is empty if there is none.
#[derive(Clone, Copy)]
pub(super) struct Given<'a> {
    pub(super) line: u32,
    /// The option's name, with its dashes.
    pub(super) option: &'a str,
    pub(super) value: &'a str,
}

#[derive(Default)]
pub(super) struct Reader {
    pub(super) settings: Settings,
    pub(super) batch: Batch,
}

impl Reader {
    pub(super) fn warn(&mut self, line: u32, sentence: impl Into<String>) {
        self.settings.notes.warn_on(line, sentence.into());
    }

    pub(super) fn refuse(&mut self, Given { line, option, .. }: Given, reason: &str) {
        self.settings.notes.cannot_honour_on(line, format!("{option} is not supported: {reason}"));
    }

    pub(super) fn pass(
        &mut self,
        line: u32,
        dialect: SchedulerKind,
        words: Vec<String>,
        optional: bool,
    ) -> &mut Directive {
        let directives = &mut self.settings.directives;
        let (place, translation) = (directives.len(), None);
        directives
            .push(Located { value: Directive { dialect, words, optional, translation }, line });
        &mut directives[place].value
    }

    pub(super) fn depend(&mut self, given: Given) -> Result<()> {
        let order = Order::parse(given.value);
        let order =
            order.ok_or(given.bad("conditions and jobs, as in afterok:12:13_1,singleton"))?;
        self.settings.order = (order != Order::default()).then(|| given.locate(order));
        Ok(())
    }
}

impl Given<'_> {
    pub(super) fn bad(self, expected: &'static str) -> ReadError {
        ReadError::bad_option(self.line, self.option, self.value, expected)
    }

    pub(super) fn locate<T>(self, value: T) -> Located<T> {
        Located { value, line: self.line }
    }

    pub(super) fn text(self) -> Option<Located<String>> {
        Some(self.locate(self.value.into()))
    }

    pub(super) fn count(self) -> Result<u32> {
        let count = self.value.parse().ok().filter(|count| *count > 0);
        count.ok_or_else(|| self.bad("a positive whole number"))
    }
}

pub(super) fn lacks_value(line: u32, option: &str) -> ReadError {
    ReadError::unusable(line, format!("{} needs a value", excerpt(option)))
}
