//! What is settled about a job's own image when the job is submitted.

use std::path::Path;

use topcluster_convert::{Access, ConvertError, VARIABLES, resolve};
use topcluster_model::ImageSource;

/// Fixes a tag to its digest, so that the job runs what the tag means today however long it waits.
/// A registry that does not answer here may still answer on the hosts, which then do this. Blocks.
pub(crate) fn fixed(image: &ImageSource) -> Result<Option<ImageSource>, ConvertError> {
    if !matches!(image, ImageSource::Registry(_)) {
        return Ok(None);
    }
    let variables =
        VARIABLES.iter().filter_map(|name| Some(((*name).into(), std::env::var(name).ok()?)));
    let access = Access {
        home: std::env::home_dir().unwrap_or_default(),
        variables: variables.collect(),
        is_restricted: false,
    };
    match resolve(image, &access) {
        Err(error) if error.may_pass() => Ok(None),
        resolved => Ok(Some(resolved?.source)),
    }
}

/// A file is read only when its job starts, since an earlier job may be about to write it.
pub(crate) fn warning(image: &ImageSource) -> Option<String> {
    let ImageSource::File { path, .. } = image else { return None };
    let error = Path::new(path).metadata().err()?;
    Some(format!("the job will fail unless its image {path} is there when it starts: {error}"))
}
