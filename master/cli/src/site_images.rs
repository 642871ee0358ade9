//! The commands of `topcluster image` that talk to a master.

use topcluster_api::{RevisionState, RevisionStatus, SiteImage};

use crate::client::{Body, Client, escaped};
use crate::error::Result;
use crate::output::{Format, listed, printable, table, word};

/// Hundreds of hosts may have the same problem, and `--json` lists them all.
const MOST_PROBLEMS: usize = 5;

#[derive(clap::Subcommand)]
pub(crate) enum SiteImageCommand {
    /// List the site's images, their revisions and how far each has come
    List,
    /// Give jobs an image's previous revision, or give up the one that is on its way
    Rollback {
        /// The image's name
        name: String,
    },
    /// Take an image from all hosts, and delete its files once no VM or checkpoint rests on them
    Remove {
        /// The image's name
        name: String,
    },
}

impl SiteImageCommand {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        match self {
            Self::List => {
                let images: Vec<SiteImage> = client.get("/images").await?;
                format.print(&images, |images| describe(images))?;
            }
            Self::Rollback { name } => {
                let path = format!("/images/{}/rollback", escaped(&name));
                let image: SiteImage = client.post(&path, Body::none()).await?;
                let text = format!("New jobs get revision {} of {name}", listed(&image.revision));
                format.print(&image, |_| printable(&text))?;
            }
            Self::Remove { name } => {
                client.delete(&format!("/images/{}", escaped(&name))).await?;
                format.done(format!("No new job gets {name}"))?;
            }
        }
        Ok(())
    }
}

fn describe(images: &[SiteImage]) -> String {
    let (mut rows, mut remarks) = (Vec::new(), String::new());
    for SiteImage { name, os, revision, hosts, state, revisions } in images {
        if revisions.is_empty() {
            let (hosts, none) = (hosts.len().to_string(), String::new);
            rows.push([
                name.clone(),
                os.clone(),
                listed(revision),
                word(state),
                hosts,
                none(),
                none(),
            ]);
        }
        for it in revisions {
            let hosts = match it.awaited_by {
                0 => it.on_hosts.to_string(),
                more => format!("{}/{}", it.on_hosts, it.on_hosts + more),
            };
            let (revision, size) = (it.revision.clone(), it.size_mib.to_string());
            rows.push([name.clone(), os.clone(), revision, word(it.state), hosts, size, note(it)]);
            let more = it.problems.len().saturating_sub(MOST_PROBLEMS);
            let more = (more > 0).then(|| format!("{more} more hosts have problems"));
            for problem in it.problems.iter().take(MOST_PROBLEMS).chain(&more) {
                let text = format!("{name} {}: {problem}", it.revision);
                remarks.extend(text.lines().map(|line| format!("\n{}", printable(line))));
            }
        }
    }
    table(["IMAGE", "SYSTEM", "REVISION", "STATE", "HOSTS", "MiB", "NOTE"], rows) + &remarks
}

fn note(revision: &RevisionStatus) -> String {
    let RevisionStatus { state, size_mib, copies, vms, has_checkpoints, .. } = revision;
    let copied_mib: u64 = copies.iter().map(|copy| copy.copied_mib).sum();
    let percent = (copied_mib * 100).checked_div(size_mib * copies.len() as u64);
    let notes = [
        percent.map(|percent| format!("{} copying, at {percent}%", copies.len())),
        (*state == RevisionState::Previous).then(|| "kept for rollback".into()),
        (*vms > 0).then(|| format!("used by {vms} VM{}", if *vms == 1 { "" } else { "s" })),
        has_checkpoints.then(|| "resumable jobs".into()),
    ];
    Vec::from_iter(notes.into_iter().flatten()).join(", ")
}
