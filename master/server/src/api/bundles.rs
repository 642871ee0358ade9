//! Gathering templates for a client that cannot read ADDL itself, such as a browser.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use axum::Json;
use axum::extract::State;
use tokio::task::spawn_blocking;
use topcluster_addl::{Bundle, SentFiles, Template};
use topcluster_api::{NewApplication, TemplateFiles};

use super::ApiError;
use super::caller::Admin;
use crate::files::Sent;
use crate::master::Master;

/// Make uploaded files into templates that can be offered
///
/// Gives a request for `POST /v1/apps` for each application among the files, and keeps their local
/// packages. A template can name no files but these.
#[utoipa::path(
    post, path = "/bundles", request_body = TemplateFiles,
    responses((status = OK, body = Vec<NewApplication>))
)]
pub(super) async fn gather(
    State(master): State<Master>,
    Admin(admin): Admin,
    Json(TemplateFiles { files }): Json<TemplateFiles>,
) -> Result<Json<Vec<NewApplication>>, ApiError> {
    let gather = move || {
        let uploads = Sent::of(&master.config(), &master.totals, &admin.name);
        let bundles = applications_among(&files, &uploads)?;
        let packages = bundles.iter().flat_map(Bundle::local_packages);
        for sha256 in BTreeSet::from_iter(packages.map(|package| &package.sha256)) {
            master.packages.put(sha256, uploads.open(sha256)?)?;
        }
        Ok(Json(bundles.into_iter().map(|bundle| NewApplication { bundle }).collect()))
    };
    spawn_blocking(gather).await?
}

fn applications_among(
    files: &BTreeMap<String, String>,
    uploads: &Sent,
) -> Result<Vec<Bundle>, ApiError> {
    let mut sent = SentFiles::default();
    for (name, sha256) in files {
        let stored = uploads.renew(sha256).and_then(|()| uploads.path(sha256));
        let stored =
            stored.map_err(|_| ApiError::bad_input(&format!("you have not uploaded {name}")))?;
        sent.insert(name, sha256, stored)?;
    }
    let names = Vec::from_iter(files.keys().filter(|name| files.len() == 1 || is_document(name)));
    let mut bundles = Vec::new();
    let mut add = |name: &str| -> Result<(), topcluster_addl::Error> {
        let bundle = Bundle::gather_among(&sent, name)?;
        let template = Template::resolve(&bundle)?;
        // Among several, the others are there to be imported. One alone must say what it lacks.
        if template.is_application() || names.len() == 1 {
            template.check_deployable()?;
            bundles.push(bundle);
        }
        Ok(())
    };
    names.iter().try_for_each(|name| add(name)).map_err(|error| ApiError::bad_input(&error))?;
    if bundles.is_empty() {
        return Err(ApiError::bad_input(
            &"none of the files is a template: an .addl file with a name, a version and `deploy`",
        ));
    }
    Ok(bundles)
}

/// Hidden files belong to editors and version control.
fn is_document(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|it| it.eq_ignore_ascii_case("addl"))
        && !name.split('/').any(|part| part.starts_with('.'))
}
