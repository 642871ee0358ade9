//! Removes the differences between documents that mean the same.

use topcluster_xml::Element;

const BLANKS: [char; 2] = [' ', '\t'];

/// Empties every namespace that we read, so that from here on a local name identifies an element,
/// and takes off the white space that a pretty-printer put around text.
pub(crate) fn normalise(element: &mut Element) {
    if is_read(&element.namespace) {
        element.namespace.clear();
    }
    if stands_on_its_own_lines(&element.text) && !preserves_space(element) {
        element.text = element.text.trim_ascii().to_owned();
    }
    element.children.iter_mut().for_each(normalise);
}

/// Whether only one end of the text looks like layout, so that it was kept.
pub(crate) fn may_hold_indentation(element: &Element) -> bool {
    let text = &element.text;
    let after_opening_tag = text.strip_prefix('\n').is_some_and(|rest| rest.starts_with(BLANKS));
    let before_closing_tag =
        text.ends_with(BLANKS) && text.trim_end_matches(BLANKS).ends_with('\n');
    (after_opening_tag || before_closing_tag) && !preserves_space(element)
}

/// The Open Grid Forum changed its name twice, and documents mix up its URIs.
fn is_read(namespace: &str) -> bool {
    let uri = namespace.trim().to_ascii_lowercase();
    let from_forum =
        ["ogf.org/", "ggf.org/", "gridforum.org/"].iter().any(|host| uri.contains(host));
    (from_forum && uri.contains("jsdl")) || uri.starts_with("urn:topcluster:jsdl")
}

fn stands_on_its_own_lines(text: &str) -> bool {
    let inner = text.trim_matches(BLANKS);
    inner.starts_with('\n') && inner.ends_with('\n')
}

fn preserves_space(element: &Element) -> bool {
    element.attribute("space") == Some("preserve")
}
