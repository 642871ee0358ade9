//! Buttons that call the API, and the dialogs that they open first. `assets/actions.js` works them.

use maud::{Markup, Render, html};

/// The dialog without fields, which every page has.
pub(super) const CONFIRM: &str = "confirm";

pub(super) struct Action {
    label: &'static str,
    /// A method and a path, such as `PUT /v1/pause`.
    call: String,
    /// The id of a dialog, and its heading.
    dialog: Option<(&'static str, String)>,
    is_dangerous: bool,
}

impl Action {
    pub(super) fn new(label: &'static str, call: impl Into<String>) -> Self {
        Self { label, call: call.into(), dialog: None, is_dangerous: false }
    }

    /// The dialog's fields become the request's JSON.
    pub(super) fn asking(self, dialog: &'static str, heading: impl Into<String>) -> Self {
        Self { dialog: Some((dialog, heading.into())), ..self }
    }

    pub(super) fn dangerous(self) -> Self {
        Self { is_dangerous: true, ..self }
    }
}

impl Render for Action {
    fn render(&self) -> Markup {
        let (dialog, heading) = self.dialog.clone().unzip();
        html! {
            button.danger[self.is_dangerous] type="button" data-call=(self.call) data-dialog=[dialog] data-heading=[heading] {
                (self.label)
            }
        }
    }
}

/// It must lie outside the live parts of a page, so that what is typed into it stays.
pub(super) fn dialog(id: &str, fields: &Markup) -> Markup {
    html! {
        dialog id=(id) aria-labelledby={ (id) "-heading" } {
            form method="dialog" {
                h2 id={ (id) "-heading" } {}
                (fields)
                p.warning role="alert" hidden {}
                .buttons { button.primary {} button type="button" data-close { "Close" } }
            }
        }
    }
}
