//! Guests as Slurm's dynamic nodes.
//!
//! ```text
//! enrolment -> slurmd registers -> reservation -> inner job -> unregister: [DOWN ->] delete
//! ```

use std::path::Path;
use std::time::{Duration, Instant};

use topcluster_model::SchedulerError;
use topcluster_protocol::guest::ENROLMENT_DIR;
use topcluster_protocol::node::{Enrolment, EnrolmentFile, FileSource};

use super::guest_config::GuestConfig;
use super::inventory::{self, GUEST_FEATURE, Node};
use super::{hostlist, reservation};
use crate::commands::Client;
use crate::error::{Result, refused, unanswered};
use crate::scheduler::GuestNode;
use crate::waiting::pause;

const UNUSABLE: [&str; 5] = ["DOWN", "DRAIN", "UNKNOWN", "INVALID_REG", "NOT_RESPONDING"];
const REGISTRATION_LIMIT: Duration = Duration::from_secs(60);
/// How long a job may take to end by itself, which Slurm records as a success.
const COMPLETION_GRACE: Duration = Duration::from_secs(2);
const DELETION_LIMIT: Duration = Duration::from_secs(30);

pub(super) async fn enrolment(node: &GuestNode, munge_key: &Path) -> Result<Enrolment> {
    let config = tokio::task::spawn_blocking(GuestConfig::of_this_site).await;
    let GuestConfig { text, slurm_uid, controllers, .. } =
        config.map_err(|error| unanswered(error.to_string()))??;
    let GuestNode { name, cores, memory_mib, .. } = node;
    let name = shlex::try_quote(name).map_err(|error| refused(error.to_string()))?;
    let script = format!(
        "set -eu\nPATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n\
         directory={ENROLMENT_DIR} feature={GUEST_FEATURE} slurm_uid={slurm_uid}\n\
         name={name} cores={cores} memory_mib={memory_mib}\n{}",
        include_str!("enrol.sh")
    );
    let file = |name: &str, source| EnrolmentFile { name: name.into(), source };
    let files = vec![
        file("munge.key", FileSource::OnHost(munge_key.into())),
        file("slurm.conf", FileSource::Contents(text.into())),
        // slurmd insists on a cgroup plugin. This one needs no systemd, and nothing here uses it.
        file("cgroup.conf", FileSource::Contents("CgroupPlugin=cgroup/v1\n".into())),
    ];
    Ok(Enrolment { files, hosts: controllers, script })
}

pub(super) async fn await_registration(
    client: &Client,
    names: &[&str],
    partition: &str,
) -> Result<()> {
    let start = Instant::now();
    loop {
        let nodes = inventory::guests(client, names).await?;
        nodes.iter().try_for_each(|node| check_partitions(node, partition))?;
        let trouble = names.iter().find_map(|name| match nodes.iter().find(|n| n.name == *name) {
            Some(node) if !UNUSABLE.iter().any(|state| node.is(state)) => None,
            Some(node) => Some(format!("{name} is {}", node.state)),
            None => Some(format!("{name} has not registered")),
        });
        match trouble {
            None => return Ok(()),
            Some(trouble) if start.elapsed() > REGISTRATION_LIMIT => {
                return Err(refused(format!("{trouble} after {REGISTRATION_LIMIT:?}")));
            }
            Some(_) => pause(start).await,
        }
    }
}

fn check_partitions(node: &Node, partition: &str) -> Result<()> {
    if node.partitions == [partition] {
        return Ok(());
    }
    Err(refused(format!(
        "{} is in the partitions [{}], but nodes with the feature `{GUEST_FEATURE}` must be in \
         `{partition}` and no other",
        node.name,
        node.partitions.join(", ")
    )))
}

/// Touches only nodes with our feature, whatever the names.
pub(super) async fn unregister(client: &Client, names: &[&str]) -> Result<()> {
    let start = Instant::now();
    loop {
        let (nodes, reservations) =
            tokio::try_join!(inventory::guests(client, names), reservation::on(client, names))?;
        let nodes = hostlist::compress(nodes.iter().map(|node| node.name.as_str()));
        match delete(client, &nodes, &reservations).await {
            Err(SchedulerError::Refused { .. }) if start.elapsed() < DELETION_LIMIT => {}
            outcome => return outcome,
        }
        if start.elapsed() > COMPLETION_GRACE
            && let Err(error) = evict(client, &nodes, &reservations).await
        {
            tracing::debug!("cannot clear {nodes}: {error}");
        }
        pause(start).await;
    }
}

async fn delete(client: &Client, nodes: &str, reservations: &[String]) -> Result<()> {
    for name in reservations {
        // Slurm refuses this while a job runs or waits in the reservation.
        client.call("scontrol").args(["delete", &format!("ReservationName={name}")]).run().await?;
    }
    if !nodes.is_empty() {
        client.call("scontrol").args(["delete", &format!("NodeName={nodes}")]).run().await?;
    }
    Ok(())
}

/// Setting a node down ends its jobs without waiting to hear from it. It would requeue one that has
/// not been cancelled.
async fn evict(client: &Client, nodes: &str, reservations: &[String]) -> Result<()> {
    for name in reservations {
        client.call("scancel").args(["--quiet", &format!("--reservation={name}")]).run().await?;
    }
    if !nodes.is_empty() {
        let down = ["update", &format!("NodeName={nodes}"), "State=DOWN", "Reason=released"];
        client.call("scontrol").args(down).run().await?;
    }
    Ok(())
}
