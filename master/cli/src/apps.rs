//! `topcluster apps`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use topcluster_addl::{Bundle, Template};
use topcluster_api::{ApplicationStatus, NewApplication};
use topcluster_model::NodeKind;

use crate::cache::PreparedNode;
use crate::client::{Body, Client, escaped};
use crate::error::{CliError, Result};
use crate::output::{Format, listed, note, table};

#[derive(clap::Subcommand, Default)]
pub(crate) enum AppsCommand {
    /// List the applications that jobs can ask for (the default)
    #[default]
    List,
    /// Add templates with what they import and their local packages, or replace them
    Add {
        /// Templates, or directories to search for them
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Stop offering an application; accepted jobs keep it
    Remove {
        #[arg(value_name = "NAME/VERSION", value_parser = name_and_version)]
        application: (String, String),
    },
    /// Build an application ahead of the first job, through a low-priority job
    Build {
        /// NAME or NAME/VERSION
        application: String,
        /// Build for VMs, also where a host would qualify
        #[arg(long = "virtual")]
        in_vm: bool,
        #[command(flatten)]
        node: PreparedNode,
    },
}

fn name_and_version(label: &str) -> Result<(String, String), &'static str> {
    let (name, version) =
        label.split_once('/').ok_or("expected NAME/VERSION, as `apps list` shows")?;
    Ok((name.into(), version.into()))
}

impl AppsCommand {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<ExitCode> {
        match self {
            Self::List => {
                let applications: Vec<ApplicationStatus> = client.get("/apps").await?;
                let header = ["APPLICATION", "SYSTEMS", "BUILT FOR", "DESCRIPTION"];
                format.print(&applications, |all| table(header, all.iter().map(row)))?;
            }
            Self::Add { files } => add_all(client, &files, format).await?,
            Self::Remove { application: (name, version) } => {
                let path = format!("/apps/{}/{}", escaped(&name), escaped(&version));
                client.delete(&path).await?;
                format.done(format_args!("Removed {name}/{version}"))?;
            }
            Self::Build { application, in_vm, node } => {
                let kind = in_vm.then_some(NodeKind::Virtual);
                return node.prepare(client, Some(application), kind, format).await;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn label(application: &ApplicationStatus) -> String {
    format!("{}/{}", application.name, application.version)
}

fn row(application: &ApplicationStatus) -> [String; 4] {
    let problem = application.problem.as_ref().map(|problem| format!("unusable: {problem}"));
    [
        label(application),
        listed(&application.systems),
        listed(&application.built_for),
        problem.unwrap_or_else(|| application.description.clone()),
    ]
}

async fn add_all(client: &Client, files: &[PathBuf], format: Format) -> Result<()> {
    let mut labels = Vec::new();
    for file in templates_among(files)? {
        labels.push(label(&add(client, &file).await?));
    }
    // Ask again, because a later file may be what an earlier one requires.
    let mut added: Vec<ApplicationStatus> = client.get("/apps").await?;
    added.retain(|application| labels.contains(&label(application)));
    for problem in added.iter().filter_map(|application| application.problem.as_ref()) {
        note(format_args!("warning: {problem}"));
    }
    Ok(format.print(&added, |_| format!("Added {}", listed(&labels)))?)
}

/// A directory stands for the applications below it, without the documents that they link to.
pub(crate) fn templates_among(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut templates = Vec::new();
    for path in paths {
        if !path.is_dir() {
            templates.push(path.clone());
            continue;
        }
        let before = templates.len();
        for file in documents_below(path)? {
            if Template::resolve(&Bundle::gather(&file)?)?.is_application() {
                templates.push(file);
            } else {
                let file = file.display();
                note(format_args!("skipped {file}: it lacks a name, a version or `deploy`"));
            }
        }
        if templates.len() == before {
            return Err(CliError::NoTemplates(path.clone()));
        }
    }
    Ok(templates)
}

/// Skips hidden files, which belong to editors and version control, and links to directories, which
/// may form a cycle.
fn documents_below(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut found = Vec::new();
    for entry in entries.map_err(CliError::unreadable(directory))? {
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(documents_below(&path)?);
        } else if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("addl")) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

pub(crate) async fn add(client: &Client, file: &Path) -> Result<ApplicationStatus> {
    let bundle = Bundle::gather(file)?;
    Template::resolve(&bundle)?.check_deployable()?;
    for package in bundle.local_packages() {
        let contents = tokio::fs::File::open(&package.path).await;
        let body = Body::file(contents.map_err(CliError::unreadable(&package.path))?);
        client.put(&format!("/packages/{}", package.sha256), body).await?;
    }
    Ok(client.post("/apps", Body::json(&NewApplication { bundle })?).await?)
}
