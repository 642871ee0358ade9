//! A job as its owner sees it, in figures and in words.

use std::time::SystemTime;

use topcluster_engine::{Ending, InstallMethod, Job, Node, Obtained, Phase, Placement, Time, Wait};
use topcluster_model::{Exit, NodeKind, RunMode};

use super::gates::HELD_AFTER_RESTORE;
use super::{State, now};
use crate::room::OverShare;
use crate::store::StoreError;
use crate::views::{Explanation, Installed, JobNode, JobState, JobStatus, Seconds, SweepSummary};

impl State {
    pub(crate) fn status(&self, job: &Job) -> Result<JobStatus, StoreError> {
        let attempt = &job.attempt;
        let exit_code = match (&attempt.ending, attempt.phase) {
            (Some(Ending::Exited(exit)), Phase::Ended) => Some(exit.code()),
            (Some(Ending::Prepared), Phase::Ended) => Some(0),
            _ => None,
        };
        let sweep = self.sweep_summary(job.id)?;
        let description = self.description(job.id)?;
        let mut detail = sweep.and_then(|it| progress(job, it)).unwrap_or_else(|| self.detail(job));
        if self.sweeps.lacks_room(job.id) {
            detail += &format!("; the others wait, since {OverShare}");
        }
        Ok(JobStatus {
            id: job.id,
            name: description.name,
            owner: job.demand.owner.to_string(),
            state: state(job),
            detail,
            exit_code,
            attempts: job.attempts(),
            submitted: SystemTime::UNIX_EPOCH + job.submitted.since_epoch(),
            placeholder: attempt.hold_id.as_deref().map(Into::into),
            inner_job: attempt.inner_id.as_deref().map(Into::into),
            nodes: attempt.nodes.iter().map(|node| self.job_node(node)).collect(),
            seconds: seconds(job),
            prediction: description.forecast.map(|it| it.beside(seconds(job).run)),
            sweep,
            member_of: self.sweep_of(job.id)?,
        })
    }

    pub(crate) fn node_name(&self, node: &Node) -> String {
        node.vm.map_or_else(|| self.engine.host(node.host).name.to_string(), |vm| self.vm_name(vm))
    }

    fn job_node(&self, node: &Node) -> JobNode {
        let installed = |(label, method): &(topcluster_engine::Name, InstallMethod)| Installed {
            application: label.to_string(),
            built: *method != InstallMethod::Unpack,
        };
        JobNode {
            name: self.node_name(node),
            host: self.engine.host(node.host).name.to_string(),
            kind: kind(node),
            cores: node.cores,
            image: node.image.as_deref().map(Into::into),
            obtained: node.obtained,
            installed: node.installed.iter().map(installed).collect(),
            usage: node.usage,
        }
    }

    pub(super) fn detail(&self, job: &Job) -> String {
        let attempt = &job.attempt;
        match (attempt.phase, &attempt.wait, &attempt.ending) {
            (Phase::Ended, _, Some(ending @ Ending::Exited(_))) if job.in_doubt => {
                format!(
                    "{}, by the scheduler's record: the site was restored from a backup",
                    describe(ending)
                )
            }
            (Phase::Ended, _, Some(ending)) => describe(ending),
            (_, _, Some(ending)) => format!("releasing its nodes: {}", describe(ending)),
            _ if job.withheld && job.in_doubt => HELD_AFTER_RESTORE.into(),
            _ if job.withheld => self.gates.describe(job.id).unwrap_or("its sweep is held".into()),
            (Phase::Waiting, ..) if self.engine.is_paused() => {
                "an admin has paused all starts".into()
            }
            (_, Some(Wait::Hosts), _) => "too few of the hosts that could run it are up".into(),
            (_, Some(Wait::QueueFull(reason)), _) => {
                format!(
                    "the scheduler takes no more of its owner's jobs in this account and queue for now: {reason}"
                )
            }
            (_, Some(Wait::Scheduler(reason)), _) => format!("waiting in the scheduler: {reason}"),
            (Phase::Waiting, ..) => "waiting for its turn to be sent to the scheduler".into(),
            (Phase::Holding, ..) => "waiting in the scheduler".into(),
            (Phase::Preparing, ..) => preparing(job),
            (Phase::Joining, ..) => "its VMs are joining the scheduler".into(),
            (Phase::Launching, ..) => "starting".into(),
            _ => "running".into(),
        }
    }

    pub(crate) fn explain(&self, job: &Job) -> Explanation {
        let attempt = &job.attempt;
        let faults = (1..).zip(&job.faults);
        let mut reasons: Vec<_> = faults
            .map(|(number, fault)| format!("Attempt {number} was given up: {fault}."))
            .collect();
        let forecast = self.description(job.id).ok().and_then(|it| it.forecast);
        reasons.extend(forecast.map(|forecast| forecast.explain()));
        if let Some(id) = &attempt.hold_id {
            reasons.push(format!("Its placeholder is the scheduler's job {id}."));
        }
        if job.unpadded.time {
            reasons.push("The scheduler allows it no extra time, so preparing its nodes counts against its own.".into());
        }
        if job.unpadded.memory {
            reasons.push("The scheduler allows it no extra memory, so a VM's own use counts against the job's.".into());
        }
        if job.waits_for_qualified_hosts() {
            let reason =
                "It waits for hosts that qualify, which should cost it less than VMs would.";
            reasons.push(reason.into());
        }
        reasons.extend(self.explain_locality(job));
        reasons.extend(attempt.nodes.iter().map(|node| self.explain_node(job, node)));
        if attempt.mode == RunMode::Registered {
            let inner = attempt.inner_id.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
            reasons.push(format!("Its VMs join the scheduler, which runs it as inner job{inner}."));
        }
        let age = (now() - attempt.since).as_secs();
        reasons.push(match attempt.phase {
            Phase::Ended => format!("It has ended: {}.", self.detail(job)),
            _ => format!("Now, for {age} s: {}.", self.detail(job)),
        });
        Explanation { id: job.id, state: state(job), reasons }
    }

    fn explain_node(&self, job: &Job, node: &Node) -> String {
        let host = self.engine.host(node.host);
        let host_os = host.facts.as_ref().map_or("another system", |facts| &facts.os);
        let application = job.demand.needs.application().map(|app| &*app.label);
        let why = match node.placement {
            Placement::HostQualifies => "the host qualifies".into(),
            Placement::VirtualDemanded => "the job asks for virtual nodes".into(),
            Placement::HostRunsOtherOs => format!("the host runs {host_os}"),
            Placement::HostLacksApp => {
                format!("the host lacks {} and cannot install it", application.unwrap_or_default())
            }
        };
        let mut sentence = match &node.image {
            Some(image) => {
                let name = self.node_name(node);
                format!("{name} is a {image} VM on {}, because {why}", host.name)
            }
            None => format!("{} runs it on bare metal, because {why}", host.name),
        };
        sentence += match node.obtained {
            Some(Obtained::Cold) => "; it was booted, as no pooled VM there could serve the job",
            Some(Obtained::Saved) => "; it was restored from the pool's disk",
            Some(Obtained::Paused) => "; it was paused in the pool",
            None => "",
        };
        for (label, method) in &node.installed {
            let how = if *method == InstallMethod::Unpack {
                "unpacked from a kept build"
            } else {
                "built"
            };
            sentence += &format!("; {label} was {how}");
        }
        if let (Some(label), true, Some(_)) =
            (application, node.installed.is_empty(), job.attempt.marks.deployed)
        {
            sentence += &format!("; {label} was there already");
        }
        sentence + "."
    }
}

pub(super) fn kind(node: &Node) -> NodeKind {
    if node.image.is_some() { NodeKind::Virtual } else { NodeKind::Physical }
}

/// A job ends only when all that it had is given back, and until then keeps the state it had.
pub(super) fn state(job: &Job) -> JobState {
    let attempt = &job.attempt;
    match (attempt.phase, &attempt.ending) {
        (Phase::Ended, Some(Ending::Exited(Exit::Code(0)) | Ending::Prepared)) => {
            JobState::Completed
        }
        (Phase::Ended, Some(Ending::Cancelled)) => JobState::Cancelled,
        (Phase::Ended, _) => JobState::Failed,
        _ if attempt.marks.started.is_some() => JobState::Running,
        _ if attempt.marks.bound.is_some() => JobState::Preparing,
        _ => JobState::Queued,
    }
}

/// Nothing if there is a better thing to say of the sweep.
fn progress(job: &Job, sweep: SweepSummary) -> Option<String> {
    let SweepSummary { members, queued, running, completed, failed, cancelled, .. } = sweep;
    let others =
        [(running, "running"), (queued, "queued"), (failed, "failed"), (cancelled, "cancelled")];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!(", {count} {word}"));
    let is_stopped = matches!(job.attempt.ending, Some(Ending::Failed(_)));
    (!is_stopped && (!job.withheld || job.attempt.ending.is_some())).then(|| {
        format!("{completed} of {members} members completed{}", others.collect::<String>())
    })
}

fn describe(ending: &Ending) -> String {
    match ending {
        Ending::Exited(Exit::Code(code)) => format!("exit code {code}"),
        Ending::Exited(Exit::Signal(signal)) => format!("killed by signal {signal}"),
        Ending::Exited(Exit::TimedOut) => "it ran past its wall time".into(),
        Ending::Prepared => "its nodes are prepared".into(),
        Ending::Cancelled => "cancelled".into(),
        Ending::Failed(reason) | Ending::Fault(reason) => reason.clone(),
        Ending::Withdrawn => "it may not start now".into(),
        Ending::HoldLost => "its placeholder has ended".into(),
    }
}

fn preparing(job: &Job) -> String {
    let ranks = 0..job.attempt.nodes.len() as u32;
    let installing = ranks.filter_map(|rank| job.installing(rank)).min_by_key(|order| order.index);
    match installing.and_then(|order| job.demand.needs.stack.get(order.index)) {
        Some(app) => format!("installing {}", app.label),
        None if !job.attempt.nodes.iter().any(Node::is_being_obtained) => {
            "waiting for another node's build".into()
        }
        None if job.attempt.nodes.iter().any(|node| node.obtained == Some(Obtained::Cold)) => {
            "booting a VM".into()
        }
        None => "resuming a VM".into(),
    }
}

/// Each phase lasts from the mark before it to its own, or to the job's stop if it has none.
pub(super) fn seconds(job: &Job) -> Seconds {
    let marks = job.attempt.marks;
    let end = marks.stopped.unwrap_or_else(now);
    let between = |from: Option<Time>, to: Option<Time>| {
        from.map_or(0.0, |from| (to.unwrap_or(end) - from).as_millis() as f64 / 1000.0)
    };
    Seconds {
        queued: between(Some(job.submitted), marks.bound),
        obtain: between(marks.bound, marks.obtained),
        deploy: between(marks.obtained, marks.deployed),
        start: between(marks.deployed, marks.started),
        run: between(marks.started, None),
    }
}
