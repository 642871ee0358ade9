//! The files that the master keeps of a job.

use axum::extract::{Path, State};
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::IntoResponse;
use maud::{Markup, html};
use topcluster_api::{JobRef, KeptFile};
use topcluster_model::JobId;
use topcluster_model::staging::FileKind;

use super::shapes::Column::{Lead, Number, Remark};
use super::shapes::{escaped, size, table, text};
use crate::api::caller::Caller;
use crate::api::{ApiError, files};
use crate::master::Master;

pub(super) fn listing(job: JobId, files: &[KeptFile]) -> Markup {
    let row = |file: &KeptFile| {
        [
            html! { a href={ "/jobs/" (job) "/files/" (file.index) } { (file.name) } },
            text(size(file.bytes)),
            html! {
                @if file.kind == FileKind::Directory { span.tag { "directory, as a tar archive" } }
                @if file.undelivered { span.bad { "It could not be staged out." } }
            },
        ]
    };
    html! {
        @if !files.is_empty() {
            section #files {
                h2 { "Kept files" }
                (table([Lead("File"), Number("Size"), Remark("")], files.iter().map(row), ""))
            }
        }
    }
}

/// The API's answer, with the name under which a browser saves it.
pub(super) async fn download(
    master: State<Master>,
    caller: Caller,
    Path((job, index)): Path<(JobRef, u16)>,
) -> Result<impl IntoResponse, ApiError> {
    let kept = files::list(master.clone(), caller.clone(), Path(job.clone())).await?.0;
    let name = kept.iter().find(|file| file.index == index).map(saved_as).unwrap_or_default();
    let disposition = format!("attachment; filename*=UTF-8''{}", escaped(&name));
    Ok((
        [(CONTENT_DISPOSITION, disposition)],
        files::download(master, caller, Path((job, index))).await?,
    ))
}

fn saved_as(file: &KeptFile) -> String {
    let name = std::path::Path::new(&file.name).file_name().unwrap_or("files".as_ref());
    format!("{}{}", name.display(), if file.kind == FileKind::Directory { ".tar" } else { "" })
}
