//! `topcluster credential`.

use reqwest::Method;
use topcluster_api::CredentialStatus;

use crate::client::{Body, Client};
use crate::error::Result;
use crate::output::{Format, listed};

#[derive(clap::Subcommand, Default)]
pub(crate) enum CredentialCommand {
    /// Show its keys, and who has yet to use the newest
    #[default]
    Show,
    /// Add a new key to the master's file, which you then copy to the hosts
    Renew,
    /// Take all keys but the newest out of the master's file
    Retire {
        /// Even if that shuts hosts out until they get the file
        #[arg(long)]
        force: bool,
    },
}

impl CredentialCommand {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let (method, path) = match self {
            Self::Show => (Method::GET, "/credential".into()),
            Self::Renew => (Method::POST, "/credential/keys".into()),
            Self::Retire { force } => (Method::DELETE, format!("/credential/keys?force={force}")),
        };
        let status: CredentialStatus = client.ask(method, &path, Body::none()).await?;
        Ok(format.print(&status, |CredentialStatus { machine, file, keys, waiting_for }| {
            let next = match (&self, keys.len(), waiting_for.is_empty()) {
                (Self::Retire { .. }, ..) => {
                    "\nCopy the file to the hosts once more, since their copies still admit the old key."
                        .into()
                }
                (_, 1, _) => String::new(),
                (_, _, true) => {
                    "\nAll use the newest key. Run `topcluster credential retire`.".into()
                }
                (_, _, false) => format!("\nCopy the file to: {}", listed(waiting_for)),
            };
            format!("File: {file} on {machine}\nKeys: {}{next}", listed(keys))
        })?)
    }
}
