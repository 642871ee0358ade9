//! How many of a job's tasks lie on each of the job's nodes.

use topcluster_protocol::allocation::Allocation;
use topcluster_protocol::node::Launch;

use super::program;

pub(super) struct Layout {
    pub(super) tasks: Vec<u32>,
    /// Whether Slurm laid them out, on hosts that have one of the job's nodes each.
    pub(super) is_slurms: bool,
}

impl Layout {
    pub(super) fn of(launch: &Launch, allocation: &Allocation) -> Self {
        let is_adopted = launch.job.is_adopted();
        if launch.payload.setup.script.is_none() && !is_adopted {
            let tasks = program::slots(launch).iter().map(|slots| slots.cores).collect();
            return Self { tasks, is_slurms: false };
        }
        let given = allocation.variables.iter().find(|(name, _)| name == "SLURM_TASKS_PER_NODE");
        let given = given.filter(|_| {
            (launch.rank == 0 || is_adopted) && allocation.rules.slurm_release.is_some()
        });
        match given.and_then(|(_, counts)| expand(counts.to_str()?)) {
            Some(tasks) if tasks.len() == launch.peers.len() => Self { tasks, is_slurms: true },
            _ => Self { tasks: from_the_script(launch), is_slurms: false },
        }
    }
}

/// Spreads the tasks that the script asked for over the nodes.
fn from_the_script(launch: &Launch) -> Vec<u32> {
    let asked = launch.payload.setup.script.as_ref().map(|script| script.tasks).unwrap_or_default();
    let room = launch.peers.iter().map(|peer| {
        let fitting = peer.cores / asked.cores_each.unwrap_or(1).max(1);
        asked.per_node.map_or(fitting, |most| most.min(peer.cores)).max(1)
    });
    let mut tasks = Vec::from_iter(room);
    let mut surplus = asked.all.map_or(0, |all| tasks.iter().sum::<u32>().saturating_sub(all));
    while surplus > 0 && tasks.iter().any(|count| *count > 1) {
        for count in tasks.iter_mut().rev().filter(|count| **count > 1).take(surplus as usize) {
            (*count, surplus) = (*count - 1, surplus - 1);
        }
    }
    tasks
}

/// Writes counts as Slurm does: `4(x2),1` for 4, 4 and 1.
pub(crate) fn compress(counts: &[u32]) -> String {
    let runs = counts.chunk_by(|a, b| a == b).map(|run| match run.len() {
        1 => run[0].to_string(),
        length => format!("{}(x{length})", run[0]),
    });
    Vec::from_iter(runs).join(",")
}

pub(crate) fn expand(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for run in text.split(',') {
        let (count, length) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
        let length: u16 = length.parse().ok()?;
        counts.extend(std::iter::repeat_n(count.parse::<u32>().ok()?, length.into()));
    }
    Some(counts)
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_are_read_as_they_are_written() {
        assert_eq!(super::compress(&[4, 4, 1, 4]), "4(x2),1,4");
        assert_eq!(super::expand("4(x2),1,4"), Some(vec![4, 4, 1, 4]));
    }
}
