//! The applications on offer, and adding and removing templates.

use axum::extract::State;
use maud::{Markup, html};
use topcluster_api::ApplicationStatus;

use super::controls::{Action, CONFIRM};
use super::frame::{Page, page};
use super::shapes::Column::{Buttons, Lead, Remark, Text};
use super::shapes::{escaped, table, tags};
use crate::api::applications;
use crate::api::caller::Caller;
use crate::master::Master;

pub(super) async fn show(master: State<Master>, caller: Caller) -> Page {
    let applications = applications::list(master, caller.clone()).await?.0;
    let row = |app: &ApplicationStatus| {
        [
            html! { (app.name) "/" (app.version) },
            html! { (app.description) @if let Some(problem) = &app.problem { small.bad { (problem) } } },
            tags(&app.systems),
            tags(&app.built_for),
            html! { @if caller.is_admin { (remove(app)) } },
        ]
    };
    let columns = [
        Lead("Application"),
        Remark("Description"),
        Text("Installs on"),
        Text("Built for"),
        Buttons,
    ];
    let body = html! {
        h1 { "Applications" }
        #applications data-live {
            (table(columns, applications.iter().map(row), "The site offers no applications."))
        }
        @if caller.is_admin { (add_form()) }
    };
    Ok(page(Some(&caller), "Applications", &body))
}

fn remove(ApplicationStatus { name, version, .. }: &ApplicationStatus) -> Action {
    Action::new("Remove", format!("DELETE /v1/apps/{}/{}", escaped(name), escaped(version)))
        .asking(CONFIRM, format!("Stop offering {name}/{version}? Accepted jobs keep it."))
        .dangerous()
}

/// `assets/templates.js` works it.
fn add_form() -> Markup {
    html! {
        script type="module" src="/templates.js" {}
        h2 { "Add templates" }
        form #templates.card method="dialog" {
            p.hint {
                "Pick the templates with all that they import or fetch from beside them. "
                "One with the name and version of another replaces it."
            }
            label { "Files" input #files type="file" multiple; }
            label { "Or a folder" input #folder type="file" webkitdirectory; }
            #outcome role="alert" {}
            .buttons { button.primary { "Add" } }
        }
    }
}
