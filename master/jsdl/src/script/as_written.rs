//! A script's nodes, cores and memory in its own scheduler's terms, and what follows from them.

use topcluster_model::setup::{OwnShape, Select};
use topcluster_model::{OpenShape, Per, Shape};

use crate::counts::{ARRANGEMENTS, Counts, Memory};
use crate::description::{AsWritten, Resources};

pub(super) fn for_slurm(counts: &Counts, resources: &Resources) -> AsWritten {
    let Counts { tasks, tasks_per_node, cores_per_task, .. } = *counts;
    let range = counts.node_range.as_ref();
    let most_nodes = range.map(|(_, most)| *most).or(counts.nodes).into_iter().chain(tasks).min();
    // If more hosts are listed than the job can use, none of them is required.
    let required = counts.node_list.as_ref().filter(|(_, n)| most_nodes.is_none_or(|it| *n <= it));
    let text = |count: Option<u32>| count.map(|count| count.to_string());
    let words = [
        ("nodes", range.map(|(text, _)| text.clone()).or(text(counts.nodes))),
        ("ntasks", text(tasks)),
        ("ntasks-per-node", text(tasks_per_node)),
        ("cpus-per-task", text(cores_per_task)),
        ("nodelist", required.map(|(text, _)| text.clone())),
    ];
    let words = words.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));

    let per_task = cores_per_task.unwrap_or(1);
    let least_nodes = counts.nodes.max(required.map(|(_, count)| *count));
    let (likely, least_tasks, all_tasks) = match (tasks, least_nodes, tasks_per_node) {
        (None, nodes, each) => {
            let (nodes, each) = (nodes.unwrap_or(1), each.unwrap_or(1));
            (Some((nodes, each)), each, u64::from(nodes) * u64::from(each))
        }
        (Some(tasks), nodes, Some(each)) => {
            let nodes = nodes.unwrap_or(1).max(tasks.div_ceil(each)).min(tasks);
            (Some((nodes, tasks.div_ceil(nodes))), 1, tasks.into())
        }
        (Some(tasks), None, None) => ((tasks == 1).then_some((1, 1)), 1, tasks.into()),
        (Some(tasks), Some(nodes), None) => {
            let each = tasks.div_ceil(most_nodes.unwrap_or(tasks));
            let least = if most_nodes == Some(1) { each } else { 1 };
            (Some((nodes.min(tasks), each)), least, tasks.into())
        }
    };
    // Overcommitted tasks share one core on each node.
    let cores_for =
        |tasks: u32| if counts.overcommits { 1 } else { tasks.saturating_mul(per_task) };
    let likely = match likely {
        Some((nodes, tasks)) => Shape::Nodes { nodes, cores_each: cores_for(tasks) },
        None => Shape::Cores(cores_for(all_tasks as u32)),
    };
    let cores = match counts.overcommits {
        true => likely.total_cores(),
        false => all_tasks.saturating_mul(per_task.into()),
    };
    let least_per_host = cores_for(least_tasks);
    let is_even = !resources.exclusive && cores == likely.total_cores();
    let (memory_mib, memory_per) = match counts.memory.map(|memory| memory.value) {
        Some(Memory::PerNode(mib)) => (Some(mib), Per::Node),
        Some(Memory::PerCore(mib)) => (Some(mib), Per::Cores(1)),
        _ => (None, if is_even { likely.memory_per() } else { Per::Cores(1) }),
    };
    AsWritten {
        shape: OwnShape::Slurm(words.collect()),
        likely,
        open: OpenShape { least_per_host, memory_per },
        cores,
        memory_mib,
        may_add_hosts: required.is_some_and(|(_, n)| most_nodes.is_some_and(|most| most > *n)),
    }
}

pub(super) fn for_pbs(counts: &Counts, resources: &Resources) -> AsWritten {
    let mut place: Vec<&str> = counts.place.split(':').filter(|way| !way.is_empty()).collect();
    let per_task = resources.cores_per_task.unwrap_or(1);
    let (count, cores, processes) = match (counts.chunks, resources.shape.value) {
        (Some(chunks), _) => (chunks.count, chunks.cores, chunks.processes),
        (None, Shape::Nodes { nodes, cores_each }) => {
            if nodes > 1 {
                place.retain(|way| !ARRANGEMENTS.contains(way));
                place.insert(0, "scatter");
            }
            (nodes, cores_each, Some(cores_each / per_task))
        }
        // GPUs are counted by chunk, so a host must be one.
        (None, Shape::Cores(cores)) if resources.gpus_per_node.is_some() => {
            (1, cores, Some(cores / per_task))
        }
        (None, Shape::Cores(cores)) => (cores / per_task, per_task, Some(1)),
    };
    place.retain(|way| !way.starts_with("excl") || resources.exclusive);
    if resources.exclusive && !place.iter().any(|way| way.starts_with("excl")) {
        place.retain(|way| *way != "shared");
        place.push("exclhost");
    }
    let all_cores = count.saturating_mul(cores);
    let likely = match count {
        _ if count == 1 || place.contains(&"pack") => {
            Shape::Nodes { nodes: 1, cores_each: all_cores }
        }
        nodes if place.contains(&"scatter") => Shape::Nodes { nodes, cores_each: cores },
        _ => Shape::Cores(all_cores),
    };
    let memory_mib = counts.memory.and_then(|memory| match (memory.value, likely) {
        (Memory::PerChunk(mib), _) => Some(mib),
        (Memory::PerCore(mib), _) => Some(mib.saturating_mul(cores.into())),
        (Memory::PerNode(mib), Shape::Nodes { nodes, .. }) if nodes == count => Some(mib),
        (Memory::PerNode(mib) | Memory::Total(mib), _) => Some(mib.div_ceil(count.into())),
        (Memory::Unsized(..), _) => None,
    });
    let select = Select {
        count,
        cores,
        processes,
        threads: counts.threads,
        site_resources: counts.site_resources.clone(),
        place: place.join(":"),
    };
    let least_per_host = likely.least_per_host().max(cores);
    AsWritten {
        shape: OwnShape::Pbs(select),
        likely,
        open: OpenShape { least_per_host, memory_per: Per::Cores(cores) },
        cores: all_cores.into(),
        memory_mib,
        may_add_hosts: false,
    }
}
