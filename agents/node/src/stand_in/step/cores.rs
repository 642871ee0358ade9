//! Shares the job's cores among the steps of one VM. A step locks a file for each core that it has.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::layout::{JobNode, lay_out};
use super::options::Options;
use crate::steps::Environment;

const DIRECTORY: &str = "steps";
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Grant {
    pub(super) step: u64,
    pub(super) layout: Vec<usize>,
    _cores: Vec<File>,
}

/// Makes the `srun` and `pbsdsh` of a job with this private directory start their tasks themselves.
pub(crate) fn keep_inside(private: &Path) -> io::Result<()> {
    fs::create_dir(private.join(DIRECTORY))
}

/// A file in the job's private directory.
pub(super) fn beside_rsh(environment: &Environment, name: &str) -> PathBuf {
    Path::new(&environment.get(OsStr::new("TOPCLUSTER_RSH")).cloned().unwrap_or_default())
        .with_file_name(name)
}

pub(in crate::stand_in) fn is_inside(environment: &Environment) -> bool {
    let directory = beside_rsh(environment, DIRECTORY);
    directory.is_absolute() && directory.is_dir()
}

/// Gives nothing if the step would not fit in the job even alone.
pub(super) async fn wait_for(
    options: &Options,
    nodes: &[JobNode],
    environment: &Environment,
) -> io::Result<Option<Grant>> {
    let directory = beside_rsh(environment, DIRECTORY);
    let open = |name: &str| File::options().append(true).create(true).open(directory.join(name));
    let all = Vec::from_iter(nodes.iter().map(|node| node.cores));
    let Some(alone) = lay_out(options, nodes, &all) else { return Ok(None) };
    loop {
        // Its length counts the steps, and its lock keeps them from each taking half of the cores.
        let mut counter = open("count")?;
        counter.lock()?;
        let mut free = Vec::from_iter(nodes.iter().map(|_| Vec::new()));
        for (rank, node) in nodes.iter().enumerate().filter(|_| !options.overlap) {
            for core in 0..node.cores {
                free[rank].extend(
                    Some(open(&format!("{rank}.{core}"))?).filter(|it| it.try_lock().is_ok()),
                );
            }
        }
        let counts = Vec::from_iter(free.iter().map(|cores| cores.len() as u32));
        let layout =
            if options.overlap { Some(alone.clone()) } else { lay_out(options, nodes, &counts) };
        if let Some(layout) = layout {
            let each = options.cpus_per_task.map_or(1, |cores| cores.get() as usize);
            let ranks = layout.iter().flat_map(|rank| std::iter::repeat_n(*rank, each));
            let cores = ranks.filter_map(|rank| free[rank].pop()).collect();
            let step = counter.metadata()?.len();
            counter.write_all(b".")?;
            return Ok(Some(Grant { step, layout, _cores: cores }));
        }
        drop((free, counter));
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}
