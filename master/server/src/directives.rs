//! What a job tells the scheduler, as far as this site's scheduler can be told it.

use std::collections::HashSet;

use topcluster_engine::Name;
use topcluster_jsdl::{Directive, JobDescription, Located, Resources};
use topcluster_model::setup::{Dialect, HoldOptions};

use crate::config::SchedulerKind;
use crate::state::State;
use crate::submission::{SubmitError, refused};
use crate::views::Problem;

impl State {
    /// Nothing for `run`, which has no scheduler to tell.
    fn dialect(&self) -> Option<Dialect> {
        let kind = &self.config.scheduler.kind;
        let dialect =
            if matches!(kind, SchedulerKind::Slurm) { Dialect::Slurm } else { Dialect::Pbs };
        (!matches!(kind, SchedulerKind::Local)).then_some(dialect)
    }

    pub(crate) fn hold_options(&self, job: &JobDescription) -> Result<HoldOptions, SubmitError> {
        let mut arguments = Vec::new();
        for Located { value: directive, line } in &job.directives {
            match self.dialect() {
                Some(ours) if ours == directive.dialect => {
                    arguments.extend(directive.words.clone())
                }
                Some(_) if !directive.optional => return Err(refused(*line, foreign(directive))),
                _ => {}
            }
        }
        let Resources { gpus_per_node, cores_per_task, .. } = job.resources;
        let gpus_per_node = gpus_per_node.map(|gpus| gpus.value);
        Ok(HoldOptions { arguments, gpus_per_node, cores_per_task })
    }

    /// Files are staged out after the payload's time is up, and the members of an array that share
    /// a hold each have their own time, so those need a clock of ours.
    pub(crate) fn is_batch_job(&self, job: &JobDescription) -> bool {
        let setup = &job.setup;
        let is_member =
            job.command.environment.iter().any(|(name, _)| name == "TOPCLUSTER_ARRAY_INDEX");
        self.dialect() == Some(Dialect::Slurm)
            && setup.script.is_some()
            && setup.staging.is_empty()
            && (setup.own_hold || !is_member)
    }

    /// A warning for each that `hold_options` leaves out.
    pub(crate) fn dropped_directives(&self, job: &JobDescription) -> Vec<Problem> {
        let dropped = job.directives.iter().filter(|it| Some(it.value.dialect) != self.dialect());
        dropped.map(|it| Problem::at(it.line, format!("{}; ignored", foreign(&it.value)))).collect()
    }

    /// Nothing if any host will do.
    pub(crate) fn addressed_hosts(&self, resources: &Resources) -> Option<Vec<Name>> {
        let excluded: HashSet<_> = resources.excluded_hosts.iter().map(String::as_str).collect();
        let mut names: Vec<Name> = match &resources.hosts {
            Some(named) => named.value.iter().map(|name| name.as_str().into()).collect(),
            None if excluded.is_empty() => return None,
            None => self.engine.hosts().map(|(_, host)| host.name.clone()).collect(),
        };
        names.retain(|name| !excluded.contains(&**name));
        Some(names)
    }
}

fn foreign(directive: &Directive) -> String {
    let scheduler = match directive.dialect {
        Dialect::Slurm => "Slurm",
        Dialect::Pbs => "PBS",
    };
    format!("{:?} is for {scheduler}, which is not the scheduler here", directive.words.join(" "))
}
