//! Pages at the width of a phone.

use serde_json::json;

use super::browser::Browser;

const PHONE: u32 = 390;
const DESKTOP: u32 = 1280;
/// Gives each visible text that is off the screen or under 11 px.
const UNREADABLE: &str = "
    const texts = document.createTreeWalker(it, NodeFilter.SHOW_TEXT), found = [];
    while (texts.nextNode()) {
        const { data, parentElement: parent } = texts.currentNode, box = parent.getBoundingClientRect();
        if (!data.trim() || !box.width) continue;
        const size = parseFloat(getComputedStyle(parent).fontSize) * (parent.getScreenCTM?.().a ?? 1);
        if (box.left < 0 || box.right > 390.5 || size > 0 && size < 11 && parent.tagName != 'title') found.push(data);
    }
    return found";

/// The open page must show `texts`, and all else that it has, without scrolling sideways.
#[track_caller]
pub(super) fn assert_readable(browser: &Browser, name: &str, texts: &[&str]) {
    browser.screenshot(name);
    browser.set_width(PHONE);
    browser.screenshot(&format!("{name}-phone"));
    assert_eq!(browser.on("body", UNREADABLE), json!([]), "{name}");
    assert_eq!(browser.on("html", "return it.scrollWidth"), PHONE, "{name}");
    let shown = browser.text("main");
    assert!(texts.iter().all(|text| shown.contains(text)), "{name}: {shown}");
    browser.set_width(DESKTOP);
}
