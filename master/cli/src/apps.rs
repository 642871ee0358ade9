//! `topcluster apps`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use hyper::Method;
use topcluster_addl::{Bundle, Template};
use topcluster_model::NodeKind;
use topcluster_server::views::{ApplicationStatus, NewApplication};

use crate::cache::PreparedNode;
use crate::client::{Body, Client, escaped};
use crate::error::CliError;
use crate::output::{Format, listed, note, table};

#[derive(clap::Subcommand, Default)]
pub(crate) enum AppsCommand {
    /// List the applications that jobs can ask for (the default)
    #[default]
    List,
    /// Add templates with what they import and their local packages, or replace them
    Add {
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
    pub(crate) async fn execute(
        self,
        client: &Client,
        format: Format,
    ) -> Result<ExitCode, CliError> {
        match self {
            Self::List => {
                let applications: Vec<ApplicationStatus> = client.get("/apps").await?;
                let header = ["APPLICATION", "SYSTEMS", "BUILT FOR", "DESCRIPTION"];
                format.print(&applications, |all| table(header, all.iter().map(row)))?;
            }
            Self::Add { files } => add_all(client, &files, format).await?,
            Self::Remove { application: (name, version) } => {
                let path = format!("/apps/{}/{}", escaped(&name), escaped(&version));
                client.change(Method::DELETE, &path, Body::none()).await?;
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

async fn add_all(client: &Client, files: &[PathBuf], format: Format) -> Result<(), CliError> {
    let mut labels = Vec::new();
    for file in files {
        labels.push(label(&add(client, file).await?));
    }
    // Asked afresh, because a later file may be what an earlier one requires.
    let mut added: Vec<ApplicationStatus> = client.get("/apps").await?;
    added.retain(|application| labels.contains(&label(application)));
    for problem in added.iter().filter_map(|application| application.problem.as_ref()) {
        note(format_args!("warning: {problem}"));
    }
    Ok(format.print(&added, |_| format!("Added {}", listed(&labels)))?)
}

pub(crate) async fn add(client: &Client, file: &Path) -> Result<ApplicationStatus, CliError> {
    let bundle = Bundle::gather(file)?;
    Template::resolve(&bundle)?.check_deployable()?;
    for package in bundle.local_packages() {
        let contents = tokio::fs::File::open(&package.path).await;
        let body = Body::file(contents.map_err(CliError::unreadable(&package.path))?);
        client.change(Method::PUT, &format!("/packages/{}", package.sha256), body).await?;
    }
    Ok(client.post("/apps", Body::json(&NewApplication { bundle })?).await?)
}
