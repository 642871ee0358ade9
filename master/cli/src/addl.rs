//! `topcluster addl`: templates tried on this machine, without a cluster.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use topcluster_addl::{Bundle, Package, Platform, Template, Trial};
use topcluster_installer::Surroundings;

use crate::error::Result;
use crate::output::{Format, listed, note};

#[derive(clap::Subcommand)]
pub(crate) enum AddlCommand {
    /// Check every action of a template, on every branch
    Check { file: PathBuf },
    /// Print an action's steps with every property filled in
    Render {
        #[command(flatten)]
        action: Action,
        /// Where the application would go
        #[arg(long, value_name = "DIR", default_value = "/prefix")]
        prefix: PathBuf,
        /// Render for this operating system, such as debian-13 [default: this machine's]
        #[arg(long)]
        os: Option<String>,
    },
    /// Run an action's steps on this machine
    Apply {
        #[command(flatten)]
        action: Action,
        /// Where the application goes
        #[arg(long, value_name = "DIR")]
        prefix: PathBuf,
    },
}

#[derive(clap::Args)]
pub(crate) struct Action {
    file: PathBuf,
    #[arg(long = "action", value_name = "NAME", default_value = "deploy")]
    name: String,
    /// Act as the node with this name, role or rank [default: the first]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Give a property a value, which stays text; may be repeated
    #[arg(long = "set", value_name = "K=V", value_parser = key_and_value)]
    values: Vec<(String, String)>,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected K=V")?;
    Ok((key.into(), value.into()))
}

impl AddlCommand {
    pub(crate) fn execute(self, format: Format) -> Result<()> {
        match self {
            Self::Check { file } => check(&file, format),
            Self::Render { action, prefix, os } => {
                let (template, trial) = action.trial(prefix, os)?;
                let plan = template.plan(&action.name, &trial)?;
                Ok(format.print(&plan, |plan| plan.to_string().trim_end().into())?)
            }
            Self::Apply { action, prefix } => {
                let (template, trial) = action.trial(prefix, None)?;
                let plan = template.plan(&action.name, &trial)?;
                plan.notes.iter().for_each(|remark| note(format_args!("note: {remark}")));
                let directory = tempfile::Builder::new().prefix("topcluster-").tempdir()?;
                let environment: Vec<_> = std::env::vars_os().collect();
                let mut here = Here { format };
                topcluster_installer::run(&plan, directory.path(), &environment, &mut here)?;
                if action.name == "deploy" {
                    let file = std::path::absolute(trial.prefix.join(Trial::EXPORTS))?;
                    topcluster_installer::record_changes(&file, &template.exports(&trial)?)?;
                }
                match format {
                    Format::Json => {
                        format.print(&json!({ "steps": plan.steps.len() }), |_| String::new())?
                    }
                    Format::Text => note(format_args!("Finished {}", plan.title)),
                }
                Ok(())
            }
        }
    }
}

fn check(file: &Path, format: Format) -> Result<()> {
    let template = Template::resolve(&Bundle::gather(file)?)?;
    template.check()?;
    // A library or a node's profile is sound without being an application.
    let objection = template.check_deployable().err();
    if let Some(objection) = &objection {
        note(format_args!("warning: `apps add` would refuse it: {objection}"));
    }
    let (name, version) = (template.name(), template.version());
    let actions: Vec<_> = template.actions().collect();
    let requires: Vec<_> = template.requires().iter().map(ToString::to_string).collect();
    let report = json!({
        "name": name,
        "version": version,
        "actions": actions,
        "requires": requires,
        "deployable": objection.is_none(),
    });
    let text = format!(
        "{name}/{version} is sound\nactions   {}\nrequires  {}",
        listed(&actions),
        listed(&requires)
    );
    Ok(format.print(&report, |_| text)?)
}

impl Action {
    fn trial(&self, prefix: PathBuf, os: Option<String>) -> Result<(Template, Trial)> {
        let machine = topcluster_machine::this_machine();
        let platform = Platform {
            os: os.unwrap_or(machine.os).into(),
            architecture: machine.architecture.into(),
        };
        let (node, values) = (self.node.clone(), self.values.iter().cloned().collect());
        let template = Template::resolve(&Bundle::gather(&self.file)?)?;
        Ok((template, Trial { platform, prefix, node, values }))
    }
}

/// A single node that fetches for itself.
struct Here {
    format: Format,
}

impl Surroundings for Here {
    fn fetch(&mut self, package: &Package, into: &mut File) -> io::Result<()> {
        Ok(topcluster_fetch::download(package, into)?)
    }

    fn barrier(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn log(&mut self, text: &[u8]) {
        let _ = match self.format {
            Format::Text => io::stdout().write_all(text),
            Format::Json => io::stderr().write_all(text),
        };
    }
}
