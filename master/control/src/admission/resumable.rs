//! What it takes for a job to be resumable.

use std::sync::Arc;

use topcluster_engine::{Demand, HostId, Needs, Resumable};
use topcluster_model::clock::spelt;
use topcluster_model::{NodeKind, Resumability};

use crate::control::Control;
use crate::error::{CommandError, refused};

impl Control {
    /// `given` are the hosts that an adopted job has already. A wall time that is more than its queue
    /// allows becomes the job's total time.
    pub(super) fn make_resumable(
        &self,
        demand: &mut Demand,
        asked: Resumability,
        given: &[HostId],
        line: u32,
    ) -> Result<(), CommandError> {
        if demand.needs.node_kind == Some(NodeKind::Physical) {
            return Err(refused(line, "--resumable needs VMs, and the job needs bare metal"));
        }
        let longest = self.engine.longest_wall_time(&demand.needs).filter(|_| given.is_empty());
        let too_long = demand.wall_time.filter(|own| longest.is_some_and(|most| *own > most));
        let most = self.config.checkpoints.max_total_time;
        let total_time = asked.total_time.or(too_long).unwrap_or(most);
        if total_time > most {
            let [asked, most] = [total_time, most].map(|time| spelt(time.as_secs_f64()));
            let message =
                format!("a total time of {asked} is more than the {most} that this site allows");
            return Err(refused(line, message));
        }
        demand.wall_time = too_long.and(longest).or(demand.wall_time);
        let needs = Needs { node_kind: Some(NodeKind::Virtual), ..(*demand.needs).clone() };
        demand.needs =
            Arc::new(Needs { baseline: self.engine.choose_baseline(&needs, given), ..needs });
        let directory = self.config.checkpoints.directory_of(&demand.owner);
        demand.resumable = Some(Arc::new(Resumable::new(total_time, directory)));
        Ok(())
    }
}

/// Call it last, since any other refusal says more.
pub(super) fn check_baseline(demand: &Demand, line: u32) -> Result<(), CommandError> {
    if demand.resumable.is_some() && demand.needs.baseline.is_none() {
        return Err(refused(
            line,
            "its hosts have no image, CPU model and machine type in common, which --resumable needs",
        ));
    }
    Ok(())
}
