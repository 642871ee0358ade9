//! Which of the job's VMs runs each task of a step.

use std::num::NonZeroU32;

use super::options::Options;

pub(super) struct JobNode {
    /// Its own, and that of the host on which it booted.
    pub(super) names: Vec<String>,
    pub(super) cores: u32,
}

/// Each task's node, by the task's rank. `free` has the cores of each node that no step uses.
pub(super) fn lay_out(options: &Options, nodes: &[JobNode], free: &[u32]) -> Option<Vec<usize>> {
    let get = |count: Option<NonZeroU32>| count.map(|count| count.get() as usize);
    let is_in = |list: &[String], node: usize| nodes[node].names.iter().any(|it| list.contains(it));
    let is_known = |name: &String| nodes.iter().any(|node| node.names.contains(name));
    let per_node = get(options.ntasks_per_node);
    let room = |node: usize| {
        let by_cores = free[node] as usize / get(options.cpus_per_task).unwrap_or(1);
        if options.overcommit { usize::MAX } else { by_cores }.min(per_node.unwrap_or(usize::MAX))
    };
    let (listed, others): (Vec<_>, Vec<_>) = (options.relative..nodes.len())
        .filter(|node| !is_in(&options.exclude, *node))
        .partition(|node| is_in(&options.nodelist, *node));
    let offered = if listed.is_empty() { others.len() } else { listed.len() };
    let needed = get(options.ntasks).map(|tasks| tasks.div_ceil(per_node.unwrap_or(1)));
    let within = |[least, most]: [NonZeroU32; 2]| {
        (listed.len() + others.len()).min(most.get() as usize).max(least.get() as usize)
    };
    let count = options.nodes.map(within).unwrap_or(offered.min(needed.unwrap_or(offered)));
    let tasks = get(options.ntasks).unwrap_or(count.saturating_mul(per_node.unwrap_or(1)));
    let count = count.min(tasks);

    // A node that has room for its whole share comes before one that has only some.
    let mut others = Vec::from_iter(others.into_iter().filter(|node| room(*node) > 0));
    others.sort_by_key(|node| room(*node) < tasks.div_ceil(count.max(1)));
    let mut chosen = Vec::from_iter(listed.into_iter().chain(others).take(count));
    chosen.sort_unstable();
    let all_room = chosen.iter().fold(0_usize, |sum, node| sum.saturating_add(room(*node)));
    let fits = chosen.len() == count
        && chosen.iter().all(|node| room(*node) > 0)
        && (1..=all_room.min(MOST_TASKS)).contains(&tasks);
    if !fits || !options.nodelist.iter().all(is_known) {
        return None;
    }
    let rounds =
        (0..).flat_map(|round| chosen.iter().copied().filter(move |node| round < room(*node)));
    let mut layout = Vec::from_iter(rounds.take(tasks));
    if !options.distribution {
        layout.sort_unstable();
    }
    Some(layout)
}

/// Each takes a connection.
const MOST_TASKS: usize = 1 << 16;

#[cfg(test)]
mod tests {
    use super::*;

    fn laid_out(options: &str, variables: &[(&str, &str)], free: [u32; 2]) -> Option<Vec<usize>> {
        let nodes = [["a", "n2"], ["b", "n3"]]
            .map(|names| JobNode { names: names.map(Into::into).into(), cores: 4 });
        let words = options.split_whitespace().chain(["true"]).map(Into::into).collect();
        let environment = variables.iter().map(|(name, value)| (name.into(), value.into()));
        lay_out(&Options::read(words, &environment.collect()).unwrap(), &nodes, &free)
    }

    #[test]
    fn tasks_are_laid_out_as_slurm_does_and_wait_for_free_cores() {
        let idle = |options| laid_out(options, &[], [4, 4]);
        assert_eq!(idle(""), Some(vec![0, 1]));
        assert_eq!(idle("-n5"), Some(vec![0, 0, 0, 1, 1]));
        assert_eq!(idle("-n 3 -m cyclic"), Some(vec![0, 1, 0]));
        assert_eq!(idle("-N1 -n2 -r1 --mem=1G --exact"), Some(vec![1, 1]));
        assert_eq!(idle("--ntasks-per-node=2"), Some(vec![0, 0, 1, 1]));
        assert_eq!(idle("-w b -n2"), Some(vec![1, 1]));
        assert_eq!((idle("-N1-4 -K1"), idle("-N3-4 -K0")), (Some(vec![0, 1]), None));
        assert_eq!((idle("-x n[1-2]"), idle("-w n[2-3]")), (Some(vec![1]), Some(vec![0, 1])));
        let variables = [("SLURM_OVERCOMMIT", "1"), ("SLURM_DISTRIBUTION", "cyclic")];
        assert_eq!(laid_out("-n3", &variables, [1, 1]), Some(vec![0, 1, 0]));
        assert_eq!(laid_out("-n3 -m block", &variables, [1, 1]), Some(vec![0, 0, 1]));
        assert_eq!((idle("-n3 -c4"), idle("-N3"), idle("-w c")), (None, None, None));
        assert_eq!(idle("-N1 -n5 -O"), Some(vec![0; 5]));
        assert_eq!(laid_out("", &[("SLURM_NTASKS", "4")], [4, 4]), Some(vec![0, 0, 1, 1]));
        assert_eq!(laid_out("-n1", &[("SLURM_NTASKS", "4")], [0, 1]), Some(vec![1]));
        assert_eq!(laid_out("-N1 -n2", &[], [1, 2]), Some(vec![1, 1]));
        assert_eq!(laid_out("-n1", &[], [0, 0]), None);
    }
}
