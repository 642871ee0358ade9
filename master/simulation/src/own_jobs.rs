//! Jobs that users give to the scheduler themselves, whose `exec` asks the master to adopt them.

use std::sync::Arc;
use std::time::Duration;

use topcluster_control::{Adopt, Command, LinkId, Reply, Submitter};
use topcluster_engine::{AllocationId, HostChoice, HostId, PlaceholderPlan};
use topcluster_model::{JobEnd, JobId, Name, Per, RunningJob, Shape, Software};
use topcluster_protocol::adoption::Answer;

use crate::scheduler::OwnJob;
use crate::simulation::{Caller, Event};
use crate::{Behaviour, Placeholder, Simulation};

/// The marks of such jobs count from here, so that none is also a placeholder's.
const FIRST_MARK: u64 = 1 << 32;
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_secs(5);
const REFUSED: u8 = 2;
const TRY_AGAIN: u8 = 75;

impl<B: Behaviour> Simulation<B> {
    /// Returns the job's mark, which as text is its id in the scheduler.
    pub fn sbatch(
        &mut self,
        owner: Name,
        software: Software,
        shape: Shape,
        mib_per_core: u64,
    ) -> AllocationId {
        self.serial += 1;
        let mark = AllocationId { job: JobId(FIRST_MARK + self.serial), number: 1 };
        let allowed = Arc::new((0..self.hosts.len() as u32).map(HostId).collect());
        let hosts = HostChoice { preferred: None, allowed };
        let plan = PlaceholderPlan {
            memory_mib: Some(mib_per_core),
            wall_time: None,
            hosts,
            urgent: false,
        };
        let own = Some(Box::new(OwnJob { software, adopted: None }));
        self.scheduler.enqueue(mark, Placeholder { own, ..Placeholder::new(owner, plan, shape) });
        mark
    }

    pub(crate) fn ask_for_adoption(&mut self, caller: Caller) {
        let Some(job) = self.running(caller.mark, caller.start) else { return };
        let (host, request) = (job.shares()[0].0, describe(caller.mark, job));
        let resumable = job.is_resumable.then(Default::default);
        let link = self.host_mut(host).link.filter(|_| !self.scheduler.is_down);
        let Some((link, (software, job))) = link.zip(request) else {
            return self.ask_again(caller);
        };
        let submitter = Submitter { name: job.owner.as_str().into(), groups: Vec::new() };
        let adopt =
            Adopt { link, submitter, software, job, caller: caller.start.number.into(), resumable };
        let at = self.now() + self.behaviour.latency();
        self.agenda.add(at, Event::Adopt(caller, Box::new(adopt)));
    }

    /// The job may have ended since the scheduler described it.
    pub(crate) fn serve_adoption(&mut self, caller: Caller, adopt: Box<Adopt>) {
        let link = adopt.link;
        if self.hosts.iter().all(|host| host.link != Some(link)) {
            return self.ask_again(caller);
        }
        let answer = match self.command(Command::Adopt(adopt)) {
            Ok(Reply::Adoption(answer)) => answer,
            Ok(_) => Answer::Available,
            Err(error) => Answer::Refused(error.to_string()),
        };
        let at = self.now() + self.behaviour.latency();
        self.agenda.add(at, Event::Adopted(caller, link, Box::new(answer)));
    }

    pub(crate) fn hear_answer(&mut self, caller: Caller, link: LinkId, answer: Answer) {
        let arrives = self.hosts.iter().any(|host| host.link == Some(link));
        let Some(job) = self.running(caller.mark, caller.start) else { return };
        match (answer, &mut job.own) {
            (Answer::Adopted(adoption), Some(own)) if arrives => {
                (own.adopted, job.token) = (Some(adoption.attempt), adoption.token);
                self.start_keepers(caller.mark, adoption.attempt);
            }
            (Answer::Refused(_), _) if arrives => self.give_up(caller, REFUSED),
            _ => self.ask_again(caller),
        }
    }

    fn ask_again(&mut self, caller: Caller) {
        match self.now() - caller.since < PATIENCE {
            true => self.agenda.add(self.now() + PAUSE, Event::Exec(caller)),
            false => self.give_up(caller, TRY_AGAIN),
        }
    }

    fn give_up(&mut self, caller: Caller, code: u8) {
        let Some(job) = self.running(caller.mark, caller.start) else { return };
        job.exit_code = Some(code);
        self.end_placeholder(caller.mark, JobEnd::Exited);
    }
}

fn describe(mark: AllocationId, job: &Placeholder) -> Option<(Software, RunningJob)> {
    let hosts = job.shares().iter().map(|(host, cores)| (format!("host{}", host.0), *cores));
    let running = RunningJob {
        id: mark.to_string(),
        owner: job.owner.to_string(),
        name: "own".into(),
        project: None,
        queue: "batch".into(),
        submitted: None,
        restarts: job.restarts,
        hosts: hosts.collect(),
        excluded: Vec::new(),
        memory_mib: job.plan.memory_mib.map(|mib| (mib, Per::Cores(1))),
        time_limit: job.plan.wall_time,
        has_devices: false,
    };
    Some((job.own.as_ref()?.software.clone(), running))
}
