//! Nodes, tasks and memory as a scheduler counts them, reduced to one shape and one amount.

use topcluster_model::Shape;

use crate::error::{Cause, ReadError, Result};
use crate::limits::MAX_CORES;
use crate::{Located, Resources};

/// None of the counts is 0.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) nodes: Option<u32>,
    pub(crate) tasks: Option<u32>,
    pub(crate) tasks_per_node: Option<u32>,
    pub(crate) cores_per_task: Option<u32>,
    /// Of the last count given.
    pub(crate) line: u32,
    pub(crate) memory: Option<Located<Memory>>,
}

/// In MiB.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Memory {
    PerNode(u64),
    PerCore(u64),
    Total(u64),
}

impl Counts {
    pub(crate) fn apply(
        &self,
        resources: &mut Resources,
        warnings: &mut Vec<Located<String>>,
    ) -> Result<()> {
        let before = resources.shape.value;
        if let Some(shape) = self.shape(before)? {
            resources.shape = Located { value: shape, line: self.line };
            resources.cores_per_task = self.cores_per_task;
        }
        let earlier = resources.memory_mib.map(|Located { value, line }| match before {
            Shape::Nodes { .. } => Located { value: Memory::PerNode(value), line },
            Shape::Cores(_) => Located { value: Memory::PerCore(value), line },
        });
        let Some(Located { value: memory, line }) = self.memory.or(earlier) else { return Ok(()) };
        let value = match (memory, resources.shape.value) {
            (Memory::PerNode(mib), Shape::Nodes { .. })
            | (Memory::PerCore(mib), Shape::Cores(_)) => mib,
            (Memory::PerCore(mib), Shape::Nodes { cores_each, .. }) => {
                mib.saturating_mul(cores_each.into())
            }
            (Memory::Total(mib), Shape::Nodes { nodes: parts, .. } | Shape::Cores(parts)) => {
                mib.div_ceil(parts.into())
            }
            (Memory::PerNode(mib), Shape::Cores(cores)) => {
                let share = mib.div_ceil(cores.into());
                let value = format!(
                    "memory is given for each node, but the number of nodes is open, so each core \
                     gets {share} MiB; give the nodes, or the memory for each core"
                );
                warnings.push(Located { value, line });
                share
            }
        };
        resources.memory_mib = Some(Located { value, line });
        Ok(())
    }

    fn shape(&self, before: Shape) -> Result<Option<Shape>> {
        let wide = |count: Option<u32>| count.map(u64::from);
        let each = wide(self.cores_per_task).unwrap_or(1);
        let (nodes, tasks_each) =
            match (wide(self.nodes), wide(self.tasks), wide(self.tasks_per_node)) {
                (None, None, None) if self.cores_per_task.is_none() => return Ok(None),
                (Some(nodes), Some(tasks), Some(most)) if tasks > nodes * most => {
                    let sentence =
                        format!("{tasks} tasks do not fit on {nodes} nodes with {most} each");
                    return Err(ReadError::unusable(self.line, sentence));
                }
                // As sbatch does, with fewer tasks than nodes.
                (Some(nodes), Some(tasks), _) => (Some(nodes.min(tasks)), tasks.div_ceil(nodes)),
                (None, Some(tasks), Some(most)) => (Some(tasks.div_ceil(most)), most.min(tasks)),
                (None, Some(tasks), None) => ((tasks == 1).then_some(1), tasks),
                (nodes, None, tasks_each) => {
                    let (known_nodes, known_each) = match before {
                        Shape::Nodes { nodes, cores_each } => (nodes.into(), cores_each.into()),
                        Shape::Cores(cores) => (1, u64::from(cores).div_ceil(nodes.unwrap_or(1))),
                    };
                    (nodes.or(Some(known_nodes)), tasks_each.unwrap_or(known_each))
                }
            };
        let cores = tasks_each * each;
        if cores.saturating_mul(nodes.unwrap_or(1)) > MAX_CORES {
            let what = "the number of cores".into();
            return Err(Cause::OverLimit { what, limit: MAX_CORES }.on_line(self.line));
        }
        Ok(Some(match nodes {
            Some(nodes) => Shape::Nodes { nodes: nodes as u32, cores_each: cores as u32 },
            None => Shape::Cores(cores as u32),
        }))
    }

    /// What `srun` and the script would find, whatever the placeholder had to ask for.
    pub(crate) fn variables(&self, shape: Shape) -> impl Iterator<Item = (&'static str, u64)> {
        let held = shape.total_cores() / u64::from(self.cores_per_task.unwrap_or(1));
        let tasks = self.tasks.map_or(held, u64::from);
        [
            ("SLURM_NTASKS", Some(tasks)),
            ("SLURM_NPROCS", Some(tasks)),
            ("SLURM_NTASKS_PER_NODE", self.tasks_per_node.map(u64::from)),
            ("SLURM_CPUS_PER_TASK", self.cores_per_task.map(u64::from)),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
    }
}
