//! Submitting a document that is typed, pasted or picked. `assets/submit.js` works the form.

use axum::response::Html;
use maud::html;
use topcluster_jsdl::MAX_DOCUMENT_BYTES;

use super::frame::page;
use crate::api::caller::Caller;

pub(super) async fn form(caller: Caller) -> Html<String> {
    let body = html! {
        script type="module" src="/submit.js" {}
        h1 { "Submit a job" }
        form #submit method="dialog" {
            #outcome role="alert" {}
            .heading {
                label for="document" { "JSDL, JSON or a batch script" }
                label.inline { "From a file " input #file type="file" data-most=(MAX_DOCUMENT_BYTES); }
            }
            .editor {
                pre #lines aria-hidden="true" {}
                textarea #document wrap="off" spellcheck="false" autocapitalize="off" required {
                    (include_str!("../../../../../examples/jobs/hello.jsdl"))
                }
            }
            .buttons {
                button.primary { "Submit" }
                label.inline { input #hold type="checkbox"; " Hold it until it is released" }
            }
        }
    };
    page(Some(&caller), "Submit", &body)
}
