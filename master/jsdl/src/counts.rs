//! Nodes, tasks and memory as a scheduler counts them, reduced to one shape and one amount.

use topcluster_model::Shape;
use topcluster_model::setup::Tasks;

use crate::description::{Located, Resources};
use crate::error::{Cause, ReadError, Result};
use crate::limits::MAX_CORES;

/// The parts of PBS's `place` that say how chunks lie on hosts.
pub(crate) const ARRANGEMENTS: [&str; 4] = ["free", "pack", "scatter", "vscatter"];

/// None of the counts is 0.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) nodes: Option<u32>,
    pub(crate) tasks: Option<u32>,
    pub(crate) tasks_per_node: Option<u32>,
    pub(crate) cores_per_task: Option<u32>,
    /// `--nodes` as written, with its maximum, if it is a range or a list. `nodes` is its minimum.
    pub(crate) node_range: Option<(String, u32)>,
    /// `--nodelist` as written, with the number of its hosts.
    pub(crate) node_list: Option<(String, u32)>,
    pub(crate) overcommits: bool,
    /// If there are chunks, `nodes` and `tasks` are absent.
    pub(crate) chunks: Option<Chunks>,
    /// This and the next two fields apply only to PBS.
    pub(crate) place: String,
    pub(crate) threads: Option<u32>,
    pub(crate) site_resources: Vec<(String, String)>,
    /// The line of the last count that was given.
    pub(crate) line: u32,
    pub(crate) memory: Option<Located<Memory>>,
}

/// The equal chunks of a PBS `select`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunks {
    pub(crate) count: u32,
    pub(crate) cores: u32,
    pub(crate) processes: Option<u32>,
}

/// An amount of memory in MiB.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Memory {
    PerNode(u64),
    PerCore(u64),
    PerChunk(u64),
    Total(u64),
    /// An option of `sbatch` whose amount only Slurm can tell, such as `mem` with 0.
    Unsized(&'static str, u64),
}

impl Counts {
    /// Overrides a script's counts with those of a request.
    pub(crate) fn replace(&mut self, nodes: Option<u32>, cores: [Option<u32>; 2], line: u32) {
        let (has_cores, is_scattered) = (cores != [None, None], self.is_placed("scatter"));
        if nodes.is_none() && !has_cores {
            return;
        }
        self.line = line;
        if let (Some(chunks), Some(nodes), false) = (&mut self.chunks, nodes, has_cores) {
            chunks.count = nodes;
            let others = self.place.split(':').filter(|way| !ARRANGEMENTS.contains(way));
            self.place = ["scatter"].into_iter().chain(others).collect::<Vec<_>>().join(":");
            return;
        }
        if let Some(chunks) = self.chunks.take() {
            self.nodes = (is_scattered || cores[1].is_some()).then_some(chunks.count);
            if let Some(Located { value: memory, .. }) = &mut self.memory
                && let Memory::PerChunk(mib) = *memory
            {
                *memory = match self.nodes.or(nodes) {
                    Some(_) => Memory::PerNode(mib),
                    None => Memory::PerCore(mib.div_ceil(chunks.cores.into())),
                };
            }
        }
        if nodes.is_some() {
            (self.nodes, self.node_range) = (nodes, None);
        }
        if has_cores {
            ([self.tasks, self.tasks_per_node], self.cores_per_task) = (cores, None);
        }
    }

    fn is_placed(&self, way: &str) -> bool {
        self.place.split(':').any(|part| part == way)
    }

    /// Returns a remark on memory that the shape cannot say exactly.
    pub(crate) fn apply(&self, resources: &mut Resources) -> Result<Option<Located<String>>> {
        let before = resources.shape.value;
        let shape = match self.chunks {
            Some(chunks) => Some(self.shape_of_chunks(chunks, resources)?),
            None => self.shape(before)?.map(|shape| (shape, self.cores_per_task)),
        };
        if let Some((value, cores_per_task)) = shape {
            resources.shape = Located { value, line: self.line };
            resources.cores_per_task = cores_per_task;
        }
        let earlier = resources.memory_mib.map(|Located { value, line }| match before {
            Shape::Nodes { .. } => Located { value: Memory::PerNode(value), line },
            Shape::Cores(_) => Located { value: Memory::PerCore(value), line },
        });
        let Some(Located { value: memory, line }) = self.memory.or(earlier) else {
            return Ok(None);
        };
        let mut remark = None;
        let value = match (memory, resources.shape.value) {
            (Memory::PerNode(mib), Shape::Nodes { .. })
            | (Memory::PerCore(mib), Shape::Cores(_)) => mib,
            (Memory::PerCore(mib), Shape::Nodes { cores_each, .. }) => {
                mib.saturating_mul(cores_each.into())
            }
            (Memory::Total(mib), Shape::Nodes { nodes: parts, .. } | Shape::Cores(parts)) => {
                mib.div_ceil(parts.into())
            }
            (Memory::PerChunk(mib), Shape::Nodes { nodes: parts, .. } | Shape::Cores(parts)) => {
                let count = self.chunks.map_or(1, |chunks| chunks.count);
                mib.saturating_mul(count.into()).div_ceil(parts.into())
            }
            (Memory::Unsized(..), _) => return Ok(None),
            (Memory::PerNode(mib), Shape::Cores(cores)) => {
                let share = mib.div_ceil(cores.into());
                let value = format!(
                    "memory is given for each node, but the number of nodes is open, so each core \
                     gets {share} MiB; give the nodes, or the memory for each core"
                );
                remark = Some(Located { value, line });
                share
            }
        };
        resources.memory_mib = Some(Located { value, line });
        Ok(remark)
    }

    /// Returns the shape, and how many cores must lie on one host together.
    fn shape_of_chunks(
        &self,
        chunks: Chunks,
        resources: &Resources,
    ) -> Result<(Shape, Option<u32>)> {
        let Chunks { count, cores, processes } = chunks;
        let all = self.within_limit(u64::from(count) * u64::from(cores))?;
        let processes = processes.unwrap_or(1);
        let per_task = cores.is_multiple_of(processes).then_some(cores / processes);
        // Slurm counts GPUs by node.
        let has_gpus = resources.gpus_per_node.is_some();
        Ok(match count {
            _ if count == 1 || (self.is_placed("pack") && !has_gpus) => {
                (Shape::Nodes { nodes: 1, cores_each: all }, per_task)
            }
            nodes if self.is_placed("scatter") || has_gpus => {
                (Shape::Nodes { nodes, cores_each: cores }, per_task)
            }
            _ => (Shape::Cores(all), Some(cores)),
        })
    }

    fn within_limit(&self, cores: u64) -> Result<u32> {
        let what = "the number of cores".into();
        let over = || Cause::OverLimit { what, limit: MAX_CORES }.on_line(self.line);
        u32::try_from(cores).ok().filter(|_| cores <= MAX_CORES).ok_or_else(over)
    }

    fn shape(&self, before: Shape) -> Result<Option<Shape>> {
        let wide = |count: Option<u32>| count.map(u64::from);
        let each = wide(self.cores_per_task).unwrap_or(1);
        // `--nodelist` means all of its hosts.
        let least = self.nodes.or(self.node_list.as_ref().map(|(_, count)| *count));
        let is_open = self.nodes.is_none() || self.node_range.is_some();
        let needed = self.tasks.zip(self.tasks_per_node).map(|(all, each)| all.div_ceil(each));
        let most = self.node_range.as_ref().map_or(u32::MAX, |(_, most)| *most);
        let nodes = least.map(|it| needed.filter(|_| is_open).map_or(it, |n| it.max(n.min(most))));
        let (nodes, tasks_each) = match (wide(nodes), wide(self.tasks), wide(self.tasks_per_node)) {
            (None, None, None) if self.cores_per_task.is_none() => return Ok(None),
            (Some(nodes), Some(tasks), Some(most)) if tasks > nodes * most => {
                let sentence =
                    format!("{tasks} tasks do not fit on {nodes} nodes with {most} each");
                return Err(ReadError::unusable(self.line, sentence));
            }
            // With fewer tasks than nodes, sbatch lowers the number of nodes.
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
        self.within_limit(cores.saturating_mul(nodes.unwrap_or(1)))?;
        Ok(Some(match nodes {
            Some(nodes) => Shape::Nodes { nodes: nodes as u32, cores_each: cores as u32 },
            None => Shape::Cores(cores as u32),
        }))
    }

    pub(crate) fn tasks(&self) -> Tasks {
        if let Some(Chunks { count, cores, processes }) = self.chunks {
            let each = processes.unwrap_or(1).max(1);
            let all = Some(count.saturating_mul(each));
            return Tasks { all, per_node: None, cores_each: Some(cores / each) };
        }
        Tasks { all: self.tasks, per_node: self.tasks_per_node, cores_each: self.cores_per_task }
    }

    /// The variables that Slurm would set, which cover only what the job has asked for.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let by_nodes = self.tasks_per_node.map(|each| each.saturating_mul(self.nodes.unwrap_or(1)));
        let tasks = self.tasks.or(by_nodes).map(u64::from);
        let memory = match self.memory.map(|memory| memory.value) {
            Some(Memory::PerNode(mib)) => ("SLURM_MEM_PER_NODE", Some(mib)),
            Some(Memory::PerCore(mib)) => ("SLURM_MEM_PER_CPU", Some(mib)),
            _ => ("", None),
        };
        [
            ("SLURM_NTASKS", tasks),
            ("SLURM_NPROCS", tasks),
            ("SLURM_NTASKS_PER_NODE", self.tasks_per_node.map(u64::from)),
            ("SLURM_CPUS_PER_TASK", self.cores_per_task.map(u64::from)),
            memory,
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
    }
}
