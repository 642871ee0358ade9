//! What keeps other jobs off a guest: its partition admits only jobs in a reservation, and the one
//! reservation on it is for its job's owner. `RootOnly` cannot do this, since Slurm never starts
//! a job there that root submitted for someone else.

use topcluster_model::SchedulerError;

use super::hostlist;
use super::inventory::field;
use crate::commands::Client;
use crate::error::{Result, refused};
use crate::scheduler::InnerRequest;

fn prefix(site: &str) -> String {
    format!("topcluster_{site}_")
}

pub(super) async fn check_partition(client: &Client, name: &str) -> Result<()> {
    let show = ["--oneliner", "--all", "show", "partition", name];
    let shown = client.call("scontrol").args(show).run().await?;
    match (field(&shown, "ReqResv"), field(&shown, "RootOnly")) {
        (Some("YES"), Some("NO")) => Ok(()),
        _ => Err(refused(format!(
            "the virtual partition `{name}` needs ReqResv=YES, and no RootOnly, in slurm.conf"
        ))),
    }
}

pub(super) async fn make(client: &Client, partition: &str, job: &InnerRequest) -> Result<String> {
    let name = format!("{}{}", prefix(&client.site), job.attempt);
    let names: Vec<_> = job.nodes.iter().map(|node| node.name.as_str()).collect();
    let create = client.call("scontrol").args(["create", "reservation"]).args([
        format!("ReservationName={name}"),
        format!("PartitionName={partition}"),
        format!("Nodes={}", hostlist::compress(names.iter().copied())),
        format!("Users={}", job.owner),
        "StartTime=now".into(),
        "Duration=infinite".into(),
    ]);
    match create.run().await {
        // An earlier call may have made the reservation.
        Err(SchedulerError::Refused { .. }) if on(client, &names).await?.contains(&name) => {
            Ok(name)
        }
        outcome => outcome.and(Ok(name)),
    }
}

/// Our reservations that have any of these nodes.
pub(super) async fn on(client: &Client, nodes: &[&str]) -> Result<Vec<String>> {
    let shown = client.call("scontrol").args(["--oneliner", "show", "reservations"]).run().await?;
    let prefix = prefix(&client.site);
    let ours = shown.lines().filter_map(|line| {
        let name = field(line, "ReservationName").filter(|name| name.starts_with(&prefix))?;
        let list = field(line, "Nodes")?;
        nodes.iter().any(|node| hostlist::contains(list, node)).then(|| name.into())
    });
    Ok(ours.collect())
}
