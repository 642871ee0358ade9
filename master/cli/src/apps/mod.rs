//! `topcluster apps`.

mod text;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use topcluster_addl::{Bundle, Template};
use topcluster_api::{ApplicationStatus, Deprecation, NewApplication};
use topcluster_jsdl::Application;
use topcluster_model::NodeKind;

use self::text::label;
use crate::cache::PreparedNode;
use crate::client::{Body, Client, escaped};
use crate::error::{CliError, Result};
use crate::list::{Filter, List};
use crate::output::{Format, listed, note, warn};

#[derive(clap::Subcommand, Default)]
pub(crate) enum AppsCommand {
    /// List the applications that jobs can ask for (the default)
    #[default]
    List,
    /// Show a version with its template, what it requires, and the other versions
    Show {
        /// Without a version, the default
        #[arg(value_name = "NAME[/VERSION]", value_parser = name_and_any_version)]
        application: (String, Option<String>),
    },
    /// Choose the version that jobs get which name none; accepted jobs keep theirs
    Default {
        #[arg(value_name = "NAME/VERSION", value_parser = name_and_version, required_unless_present = "unset")]
        application: Option<(String, String)>,
        /// Give up the choice, so that jobs get the newest version that is not deprecated
        #[arg(long, value_name = "NAME", conflicts_with = "application", value_parser = name_and_any_version)]
        unset: Option<(String, Option<String>)>,
    },
    /// Give a version only to jobs that name it or that no other suits, and warn their owners
    Deprecate {
        #[arg(value_name = "NAME/VERSION", value_parser = name_and_version)]
        application: (String, String),
        /// What its users are told, such as what to use instead and by when
        #[arg(long, short, value_name = "TEXT")]
        message: Option<String>,
    },
    /// Take a deprecation back
    Undeprecate {
        #[arg(value_name = "NAME/VERSION", value_parser = name_and_version)]
        application: (String, String),
    },
    /// List the jobs, open or ended, that name or require an application
    Jobs {
        /// A version must be whole
        #[arg(value_name = "NAME[/VERSION]")]
        application: String,
        #[command(flatten)]
        filter: Filter,
    },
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

fn name_and_any_version(label: &str) -> Result<(String, Option<String>), &'static str> {
    match Application::labelled(label) {
        Application { name, .. } if name.is_empty() => Err("expected an application's name"),
        Application { name, version } => Ok((name, version)),
    }
}

fn name_and_version(label: &str) -> Result<(String, String), &'static str> {
    let (name, version) = name_and_any_version(label)?;
    Ok((name, version.ok_or("expected NAME/VERSION, as `apps list` shows")?))
}

fn path(collection: &str, name: &str, version: Option<&str>) -> String {
    let version = version.map(|version| format!("/{}", escaped(version))).unwrap_or_default();
    format!("/{collection}/{}{version}", escaped(name))
}

impl AppsCommand {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<ExitCode> {
        match self {
            Self::List => {
                let applications: Vec<ApplicationStatus> = client.get("/apps").await?;
                format.print(&applications, |all| text::list(all))?;
            }
            Self::Show { application: (name, version) } => {
                let details = client.get(&path("apps", &name, version.as_deref())).await?;
                format.print(&details, text::details)?;
            }
            Self::Default { application: Some((name, version)), .. } => {
                client.put(&path("defaults", &name, Some(&version)), Body::none()).await?;
                format.done(format_args!("{name}/{version} is the default"))?;
            }
            Self::Default { unset, .. } => {
                let (name, _) = unset.unwrap_or_default();
                client.delete(&path("defaults", &name, None)).await?;
                format.done(format_args!(
                    "{name} defaults to its newest version that is not deprecated"
                ))?;
            }
            Self::Deprecate { application: (name, version), message } => {
                let body = Body::json(&Deprecation { message: message.unwrap_or_default() })?;
                client.put(&path("deprecations", &name, Some(&version)), body).await?;
                format.done(format_args!("{name}/{version} is deprecated"))?;
            }
            Self::Undeprecate { application: (name, version) } => {
                client.delete(&path("deprecations", &name, Some(&version))).await?;
                format.done(format_args!("{name}/{version} is no longer deprecated"))?;
            }
            Self::Jobs { application, filter } => {
                List { filter, app: Some(application) }.execute(client, format).await?;
            }
            Self::Add { files } => add_all(client, &files, format).await?,
            Self::Remove { application: (name, version) } => {
                client.delete(&path("apps", &name, Some(&version))).await?;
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

async fn add_all(client: &Client, files: &[PathBuf], format: Format) -> Result<()> {
    let mut labels = Vec::new();
    for file in templates_among(files)? {
        labels.push(label(&add(client, &file).await?));
    }
    // Ask again, because a later file may be what an earlier one requires.
    let mut added: Vec<ApplicationStatus> = client.get("/apps").await?;
    added.retain(|application| labels.contains(&label(application)));
    warn(added.iter().filter_map(|application| application.problem.as_ref()));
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
