//! What keeps other jobs off a guest: its partition admits only jobs in a reservation, and the one
//! reservation on it is for its job's owner. `RootOnly` cannot do this, since Slurm never starts
//! a job there that root submitted for someone else.

use super::client::Client;
use super::hostlist;
use super::inventory::field;
use crate::{InnerRequest, SchedulerError, refused};

fn prefix(site: &str) -> String {
    format!("topcluster_{site}_")
}

pub(super) async fn check_partition(client: &Client, name: &str) -> Result<(), SchedulerError> {
    let show = ["--oneliner", "--all", "show", "partition", name];
    let shown = client.call("scontrol").args(show).run().await?;
    match (field(&shown, "ReqResv"), field(&shown, "RootOnly")) {
        (Some("YES"), Some("NO")) => Ok(()),
        _ => Err(refused(format!(
            "the virtual partition `{name}` needs ReqResv=YES, and no RootOnly, in slurm.conf"
        ))),
    }
}

/// Returns the reservation's name.
pub(super) async fn make(
    client: &Client,
    site: &str,
    partition: &str,
    job: &InnerRequest,
) -> Result<String, SchedulerError> {
    let name = format!("{}{}", prefix(site), job.attempt);
    let nodes = hostlist::compress(job.nodes.iter().map(|node| node.name.as_str()));
    let create = client.call("scontrol").args(["create", "reservation"]).args([
        format!("ReservationName={name}"),
        format!("PartitionName={partition}"),
        format!("Nodes={nodes}"),
        format!("Users={}", job.owner),
        "StartTime=now".into(),
        "Duration=infinite".into(),
    ]);
    match create.run().await {
        Ok(_) => Ok(name),
        Err(error @ SchedulerError::Refused { .. }) => {
            let names: Vec<_> = job.nodes.iter().map(|node| node.name.as_str()).collect();
            let made_before = on(client, site, &names).await?.contains(&name);
            if made_before { Ok(name) } else { Err(error) }
        }
        Err(error) => Err(error),
    }
}

/// Our reservations that have any of these nodes.
pub(super) async fn on(
    client: &Client,
    site: &str,
    nodes: &[&str],
) -> Result<Vec<String>, SchedulerError> {
    let shown = client.call("scontrol").args(["--oneliner", "show", "reservations"]).run().await?;
    let prefix = prefix(site);
    let ours = shown.lines().filter_map(|line| {
        let name = field(line, "ReservationName").filter(|name| name.starts_with(&prefix))?;
        let list = field(line, "Nodes")?;
        nodes.iter().any(|node| hostlist::contains(list, node)).then(|| name.into())
    });
    Ok(ours.collect())
}

/// Refused while a job runs or waits in it.
pub(super) async fn delete(client: &Client, name: &str) -> Result<(), SchedulerError> {
    client
        .call("scontrol")
        .args(["delete", &format!("ReservationName={name}")])
        .run()
        .await
        .map(drop)
}
