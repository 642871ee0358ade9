//! Checks of an element's attributes and content.

use topcluster_xml::Element;

use crate::error::{Cause, Error, Result};

pub(super) fn misplaced(element: &Element, rule: &'static str) -> Error {
    Cause::Misplaced { element: element.name.clone(), rule }.at_element(element)
}

pub(super) fn required<'a>(element: &'a Element, attribute: &str) -> Result<&'a str> {
    let missing = || Cause::Missing { element: element.name.clone(), attribute: attribute.into() };
    element.attribute(attribute).map(str::trim).ok_or_else(|| missing().at_element(element))
}

pub(super) fn check_container(element: &Element, attributes: &[&str]) -> Result<()> {
    let mut names = element.attributes.iter().map(|attribute| attribute.name.as_str());
    if let Some(stray) = names.find(|name| !attributes.contains(name)) {
        let cause = Cause::unknown("attribute", stray, attributes.iter().copied());
        return Err(cause.at_element(element));
    }
    if !element.text.trim().is_empty() {
        return Err(misplaced(element, "cannot hold text; values go in attributes"));
    }
    Ok(())
}

pub(super) fn check_leaf(element: &Element, attributes: &[&str]) -> Result<()> {
    if !element.children.is_empty() {
        return Err(misplaced(element, "cannot hold other elements"));
    }
    check_container(element, attributes)
}
