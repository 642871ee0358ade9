//! Sending files along with a job, and `topcluster fetch`.

use std::collections::BTreeSet;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use reqwest::Response;
use serde_json::json;
use topcluster_api::{JobRef, KeptFile, SentFile};
use topcluster_jsdl::{Document, JobDescription};
use topcluster_model::JobId;
use topcluster_model::staging::{FileKind, Source, Target, Upload};
use topcluster_transfer::{FileStream, inside};

use crate::client::{Body, Client, ClientError, PAUSE};
use crate::error::{CliError, Result};
use crate::job_file::JobFile;
use crate::output::{Format, printable};
use crate::pages::Pages;

const MAX_SENT_FILES: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Fetch {
    id: JobRef,
    /// Where the files go; a sweep's members each get a directory there
    #[arg(long, value_name = "DIR", default_value = ".")]
    to: PathBuf,
}

fn to_send(job: &JobDescription) -> impl Iterator<Item = String> {
    job.setup.staging.iter().filter_map(|transfer| match &transfer.source {
        Some(Source::Submitter(path, None)) => Some(path.clone()),
        _ => None,
    })
}

pub(crate) fn has_files_to_fetch(job: &JobDescription) -> bool {
    job.setup.staging.iter().any(|transfer| matches!(transfer.target, Some(Target::Submitter(_))))
}

/// Uploads the files that the job or any member of its array names, and lists them in the request.
pub(crate) async fn send(client: &Client, file: &mut JobFile, document: &Document) -> Result<()> {
    if to_send(document.first()).next().is_none() || !document.first().unsupported.is_empty() {
        return Ok(());
    }
    let mut paths = BTreeSet::new();
    for job in (0..document.job_count()).filter_map(|index| document.job(index).ok()) {
        paths.extend(to_send(&job));
        if paths.len() > MAX_SENT_FILES {
            let message =
                format!("at most {MAX_SENT_FILES} files can be sent along; send their directory");
            return Err(CliError::in_file(&file.path, 0, message));
        }
    }
    for name in paths {
        let path = Path::new(&name);
        let (kind, sha256) = loop {
            let (kind, contents) = open(path).map_err(CliError::unreadable(path))?;
            match client.post("/uploads", Body::file(contents.into())).await {
                Err(ClientError::TooFast(_)) => tokio::time::sleep(PAUSE).await,
                sent => break (kind, sent.map(|SentFile { sha256 }| sha256)?),
            }
        };
        file.request.uploads.insert(name, Upload { sha256, kind });
    }
    file.is_whole = false;
    Ok(())
}

/// A directory is archived first, so that an unreadable file in it is named before anything is sent.
fn open(path: &Path) -> io::Result<(FileKind, std::fs::File)> {
    let mut stream = FileStream::of(path)?;
    if stream.kind != FileKind::Directory {
        return Ok((stream.kind, std::fs::File::open(path)?));
    }
    let mut archive = tempfile::tempfile()?;
    io::copy(&mut stream, &mut archive)?;
    archive.rewind()?;
    Ok((stream.kind, archive))
}

impl Fetch {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let files = fetch(client, client.find(&self.id).await?.id, &self.to, |_| true).await?;
        Ok(format.print(&json!({ "files": files }), |_| match files.is_empty() {
            true => format!("The master keeps no files of job {}", self.id),
            false => files.iter().map(|file| printable(file)).collect::<Vec<_>>().join("\n"),
        })?)
    }
}

/// Returns the paths that it wrote.
pub(crate) async fn fetch(
    client: &Client,
    id: JobId,
    to: &Path,
    wanted: impl Fn(&KeptFile) -> bool,
) -> Result<Vec<String>> {
    if client.job(id).await?.sweep.is_none() {
        return fetch_one(client, id, to, &wanted).await;
    }
    let (mut pages, mut written) = (Pages::of_made_members(client, id, id), Vec::new());
    while let Some(members) = pages.next().await? {
        for member in members.iter().filter(|member| !member.nodes.is_empty()) {
            let directory = to.join(member.id.to_string());
            written.extend(fetch_one(client, member.id, &directory, &wanted).await?);
        }
    }
    Ok(written)
}

async fn fetch_one(
    client: &Client,
    job: JobId,
    directory: &Path,
    wanted: impl Fn(&KeptFile) -> bool,
) -> Result<Vec<String>> {
    let files: Vec<KeptFile> = client.get(&format!("/jobs/{job}/files")).await?;
    let mut written = Vec::new();
    for file in files.into_iter().filter(wanted) {
        let path = directory.join(&file.name).display().to_string();
        let download = client.stream(&format!("/jobs/{job}/files/{}", file.index)).await?;
        let saved = save(download, file, directory.into()).await;
        saved.map_err(|cause| CliError::Fetch { path: printable(&path), cause })?;
        written.push(path);
    }
    Ok(written)
}

async fn save(mut download: Response, file: KeptFile, directory: PathBuf) -> io::Result<()> {
    let (contents, mut pipe) = io::pipe()?;
    let unpacked = tokio::task::spawn_blocking(move || {
        std::fs::create_dir_all(&directory)?;
        let stream = FileStream::new(file.kind, Some(file.bytes), contents);
        stream.unpack(&inside(&directory, &file.name)?, file.creation)
    });
    // If either side fails, the other sees it: the pipe breaks, or the stream is short.
    while let Ok(Some(piece)) = download.chunk().await
        && pipe.write_all(&piece).is_ok()
    {}
    drop(pipe);
    unpacked.await?
}
