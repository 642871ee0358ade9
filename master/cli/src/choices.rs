//! Options that take one of a few words.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde::Serialize;

use crate::output::word;

/// Parses an option whose values are the [`word`]s of `variants`.
pub(crate) fn one_of<T: Serialize + Copy + Send + Sync>(
    variants: &'static [T],
) -> impl TypedValueParser<Value = T> {
    let words = variants.iter().map(|variant| &*word(variant).leak());
    PossibleValuesParser::new(words).try_map(|given| {
        variants.iter().copied().find(|variant| word(variant) == given).ok_or("unknown value")
    })
}

/// Parses an option whose values each have a name and a line of help.
pub(crate) fn explained<T: Copy + Send + Sync>(
    values: &'static [(&str, T, &str)],
) -> impl TypedValueParser<Value = T> {
    let names = values.iter().map(|&(name, _, help)| PossibleValue::new(name).help(help));
    PossibleValuesParser::new(names).try_map(|given| {
        values.iter().find(|value| value.0 == given).map(|value| value.1).ok_or("unknown value")
    })
}
