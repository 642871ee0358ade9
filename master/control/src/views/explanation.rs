//! Why a job waits, and why it ran where it did.

use topcluster_api::Explanation;
use topcluster_engine::{App, Node, Placement};
use topcluster_model::{InstallMethod, Obtained};

use crate::jobs::{Earlier, Run};
use crate::{Control, Entry, Job};

impl Control {
    pub fn explain(&self, entry: &Entry) -> Explanation {
        let status = self.status(entry);
        let (mut reasons, since) = match entry {
            Entry::Job(job) => {
                let since = self.allocation_of(job).map_or(job.submitted, |alloc| alloc.since);
                (self.explain_job(job, &self.run_of(entry)), since)
            }
            Entry::Array(array) => (Vec::new(), array.started.unwrap_or(array.submitted)),
        };
        reasons.extend(status.warnings.iter().cloned());
        reasons.push(match status.state.has_ended() {
            true => format!("It has ended: {}.", status.detail),
            false => format!("Now, for {} s: {}.", (self.now - since).as_secs(), status.detail),
        });
        Explanation { id: status.id, label: status.label, state: status.state, reasons }
    }

    fn explain_job(&self, job: &Job, run: &Run) -> Vec<String> {
        let rerun =
            |earlier: &Earlier| format!("It was rerun, after this end: {}.", earlier.outcome);
        let mut reasons = Vec::from_iter(job.earlier.as_deref().map(rerun));
        let faults = (job.attempts_before_rerun() + 1..).zip(&job.faults);
        reasons.extend(
            faults.map(|(number, fault)| format!("Attempt {number} was given up: {fault}.")),
        );
        reasons.extend(job.forecast.as_ref().map(|forecast| forecast.explain()));
        reasons.extend(run.placeholder.as_ref().map(|id| match job.id.is_adopted() {
            true => format!("It is the scheduler's own job {id}, which asked for its nodes there."),
            false => format!("Its placeholder is the scheduler's job {id}."),
        }));
        let waits = self.allocation_of(job).is_some_and(|alloc| alloc.waits_for_qualified_hosts());
        let remarks = [
            (
                job.unpadded.time,
                "The scheduler allows it no extra time, so preparing its nodes counts against its own.",
            ),
            (
                job.unpadded.memory,
                "The scheduler allows it no extra memory, so a VM's own use counts against the job's.",
            ),
            (waits, "It waits for hosts that qualify, which should cost it less than VMs would."),
        ];
        reasons.extend(
            remarks.into_iter().filter(|(applies, _)| *applies).map(|(_, remark)| remark.into()),
        );
        reasons.extend(self.explain_checkpoints(job, run));
        reasons.extend(self.explain_locality(job, run));
        reasons.extend(run.nodes.iter().map(|node| self.explain_node(job, run, node)));
        if run.is_registered {
            let inner = run.inner_job.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
            reasons.push(format!("Its VMs join the scheduler, which runs it as inner job{inner}."));
        }
        reasons
    }

    fn explain_node(&self, job: &Job, run: &Run, node: &Node) -> String {
        let host = self.engine.host(node.host);
        let host_os = host.facts.as_ref().map_or("another system", |facts| &facts.os);
        let needs = &job.demand.needs;
        let why = match node.placement {
            Placement::HostQualifies => "the host qualifies".into(),
            Placement::VirtualDemanded if needs.image.is_some() => {
                "the job has its own image, which runs on that one's kernel".into()
            }
            Placement::VirtualDemanded if needs.baseline.is_some() => "the job is resumable".into(),
            Placement::VirtualDemanded if needs.root => "the job asks for root".into(),
            Placement::PrivateNetwork => "its other VMs are on no bridge".into(),
            Placement::VirtualDemanded => "the job asks for virtual nodes".into(),
            Placement::HostRunsOtherOs => format!("the host runs {host_os}"),
            Placement::HostLacksApp => {
                let has = |app: &App| {
                    host.facts.as_ref().is_some_and(|it| it.preinstalled.contains(&app.label))
                };
                let lacked = needs.applications().filter(|app| !has(app));
                match &Vec::from_iter(lacked.map(|app| &*app.label))[..] {
                    [only] => format!("the host lacks {only} and cannot install it"),
                    all => format!("the host lacks {} and cannot install them all", all.join(", ")),
                }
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
            Some(Obtained::Cold) if node.is_clone => {
                "; it was cloned from a clean state, as no pooled VM there could serve the job"
            }
            Some(Obtained::Cold) => "; it was booted, as no pooled VM there could serve the job",
            Some(Obtained::Saved) => "; it was restored from the pool's disk",
            Some(Obtained::Paused) => "; it was paused in the pool",
            Some(Obtained::Checkpoint) => "; it was loaded from the job's checkpoint",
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
        for App { label, .. } in needs.applications().filter(|_| run.marks.deployed.is_some()) {
            if node.installed.iter().all(|(installed, _)| installed != label) {
                sentence += &format!("; {label} was there already");
            }
        }
        sentence + "."
    }
}
