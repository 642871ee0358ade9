//! Sending files along with a job, and `topcluster fetch`.

use std::collections::BTreeSet;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tokio::io::AsyncBufReadExt;
use topcluster_jsdl::{Document, JobDescription};
use topcluster_model::JobId;
use topcluster_model::staging::{FileKind, Source, Target, Upload};
use topcluster_server::views::{JobStatus, KeptFile, Problem, SentFile};
use topcluster_transfer::{Parcel, inside};

use crate::client::{Body, Client, ClientError, PAUSE};
use crate::error::CliError;
use crate::job_file::JobFile;
use crate::output::{Format, printable};
use crate::pages::Pages;

const MAX_SENT_FILES: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Fetch {
    id: JobId,
    /// Where the files go; a sweep's members each get a directory there
    #[arg(long, value_name = "DIR", default_value = ".")]
    to: PathBuf,
}

#[derive(Serialize)]
struct Fetched {
    files: Vec<String>,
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

/// Uploads what the job or any member of the sweep names, and notes that in the request.
pub(crate) async fn send(
    client: &Client,
    file: &mut JobFile,
    document: &Document,
) -> Result<(), CliError> {
    if to_send(document.first()).next().is_none() || !document.first().unsupported.is_empty() {
        return Ok(());
    }
    let mut paths = BTreeSet::new();
    for job in (0..document.job_count()).filter_map(|index| document.job(index).ok()) {
        paths.extend(to_send(&job));
        if paths.len() > MAX_SENT_FILES {
            let message =
                format!("at most {MAX_SENT_FILES} files can be sent along; send their directory");
            return Err(CliError::Document {
                file: file.path.clone(),
                problem: Problem::at(0, message),
            });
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
    let mut parcel = Parcel::of(path)?;
    if parcel.kind != FileKind::Directory {
        return Ok((parcel.kind, std::fs::File::open(path)?));
    }
    let mut archive = tempfile::tempfile()?;
    io::copy(&mut parcel, &mut archive)?;
    archive.rewind()?;
    Ok((parcel.kind, archive))
}

impl Fetch {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<(), CliError> {
        let files = fetch(client, self.id, &self.to, |_| true).await?;
        Ok(format.print(&Fetched { files }, |Fetched { files }| match files.is_empty() {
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
) -> Result<Vec<String>, CliError> {
    if client.get::<JobStatus>(&format!("/jobs/{id}")).await?.sweep.is_none() {
        return fetch_one(client, id, to, &wanted).await;
    }
    let (mut pages, mut written) = (Pages::of_made_members(client, id, id), Vec::new());
    while let Some(members) = pages.next().await? {
        for member in members.iter().filter(|member| !member.nodes.is_empty()) {
            written.extend(
                fetch_one(client, member.id, &to.join(member.id.to_string()), &wanted).await?,
            );
        }
    }
    Ok(written)
}

async fn fetch_one(
    client: &Client,
    job: JobId,
    directory: &Path,
    wanted: impl Fn(&KeptFile) -> bool,
) -> Result<Vec<String>, CliError> {
    let files: Vec<KeptFile> = client.get(&format!("/jobs/{job}/files")).await?;
    let mut written = Vec::new();
    for file in files.into_iter().filter(wanted) {
        let path = directory.join(&file.name).display().to_string();
        let download = client.stream(&format!("/jobs/{job}/files/{}", file.index)).await?;
        let saved = save(download, file, directory.into()).await;
        saved.map_err(|cause| io::Error::other(format!("{}: {cause}", printable(&path))))?;
        written.push(path);
    }
    Ok(written)
}

async fn save(
    mut download: crate::client::Answer,
    file: KeptFile,
    directory: PathBuf,
) -> io::Result<()> {
    let (contents, mut pipe) = io::pipe()?;
    let unpacked = tokio::task::spawn_blocking(move || {
        std::fs::create_dir_all(&directory)?;
        let parcel = Parcel::new(file.kind, Some(file.bytes), contents);
        parcel.unpack(&inside(&directory, &file.name)?, file.creation)
    });
    // If either side fails, the other sees it: the pipe breaks, or the parcel is short.
    while let Ok(piece @ [_, ..]) = download.fill_buf().await
        && pipe.write_all(piece).is_ok()
    {
        let length = piece.len();
        download.consume(length);
    }
    drop(pipe);
    unpacked.await?
}
