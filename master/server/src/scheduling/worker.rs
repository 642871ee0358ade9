//! Makes each call once. Whatever fails is the core's to try again.

use std::collections::HashMap;

use jiff::tz::TimeZone;
use tokio::task::JoinHandle;
use topcluster_api::JobState;
use topcluster_control::{Array, Command, PlaceholderTerms, end_mail_arguments};
use topcluster_engine::{AllocationId, PlaceholderPlan, Purpose, SchedulerReport};
use topcluster_model::{HostChoice, SchedulerError, VmId};
use topcluster_schedulers::{EndMail, KeeperCommand, PlaceholderRequest};
use tracing::warn;

use super::{Call, Queues};
use crate::clock::now;
use crate::error::MasterError;
use crate::master::Master;
use crate::store::StoreError;

#[derive(Clone)]
pub(crate) struct Worker {
    pub(crate) master: Master,
    /// How a placeholder starts the node agent.
    pub(crate) keeper_program: Vec<String>,
}

impl Worker {
    pub(crate) async fn serve(self, queues: Queues) {
        tokio::join!(
            self.keep_calling(&queues),
            self.keep_polling(&queues),
            self.keep_listing(&queues)
        );
    }

    /// Placeholders are handled one at a time, so that they reach the scheduler in the core's order.
    /// The calls that wait for guests run beside them.
    async fn keep_calling(&self, queues: &Queues) {
        let mut inner_submissions = HashMap::new();
        while let Some(call) = queues.calls.take(1).await.pop() {
            // An inner job must not appear after its nodes have been unregistered.
            let (earlier, inner) = match &call {
                Call::SubmitInner(job) => {
                    (inner_submissions.remove(&job.attempt), Some(job.attempt))
                }
                Call::Unregister(allocation, _) => {
                    (allocation.and_then(|it| inner_submissions.remove(&it)), None)
                }
                Call::Trim(..) | Call::Enrol(..) => (None, None),
                _ => {
                    self.call(call).await;
                    continue;
                }
            };
            let task = tokio::spawn(self.clone().call_after(earlier, call));
            inner_submissions.extend(inner.map(|allocation| (allocation, task)));
        }
    }

    async fn call_after(self, earlier: Option<JoinHandle<()>>, call: Call) {
        if let Some(earlier) = earlier {
            let _ = earlier.await;
        }
        self.call(call).await;
    }

    async fn call(&self, call: Call) {
        let scheduler = self.master.scheduler();
        match call {
            Call::Submit { allocation, terms, plan, hosts } => {
                let result = match self.request(allocation, terms, &plan, hosts).await {
                    Ok(request) => scheduler.submit_placeholder(&request).await,
                    Err(error) => {
                        let reason = error.to_string();
                        self.master
                            .state
                            .tell(Command::OrderFailed { allocation, reason: reason.clone() })
                            .await;
                        Err(SchedulerError::Refused { reason })
                    }
                };
                let result = result.inspect_err(|error| warn!(job = %allocation, "{error}"));
                self.report(SchedulerReport::Submitted { allocation, result }).await;
            }
            Call::Revise(id, hosts) => _ = logged(scheduler.revise_placeholder(&id, &hosts).await),
            Call::Cancel(id) => _ = logged(scheduler.cancel(&[id.to_string()]).await),
            Call::Requeue(id) => _ = logged(scheduler.requeue_placeholder(&id).await),
            Call::Retain(id, restarts) => _ = logged(scheduler.retain_job(&id, restarts).await),
            Call::Restart(allocation, restart) => {
                if logged(scheduler.restart_job(&restart).await).is_err() {
                    self.report(SchedulerReport::Unanswered(allocation)).await;
                }
            }
            Call::Trim(allocation, trim) => {
                if let Err(SchedulerError::Unanswered { .. }) =
                    logged(scheduler.trim_placeholder(&trim).await)
                {
                    self.report(SchedulerReport::Unanswered(allocation)).await;
                }
            }
            Call::Mail(array) => {
                if let Ok(Some(mail)) = logged(self.end_mail(&array).await) {
                    _ = logged(scheduler.mail_end(&mail).await);
                }
            }
            Call::Enrol(place, node) => {
                self.master
                    .state
                    .tell(Command::Enrolled(place, scheduler.enrolment(&node).await))
                    .await;
            }
            Call::SubmitInner(job) => {
                let result = scheduler.submit_inner(&job).await;
                self.report(SchedulerReport::InnerSubmitted { allocation: job.attempt, result })
                    .await;
            }
            Call::Unregister(allocation, nodes) => {
                match (logged(scheduler.unregister(&nodes).await), allocation) {
                    (Ok(()), Some(allocation)) => {
                        self.report(SchedulerReport::Unregistered(allocation)).await
                    }
                    (Err(_), Some(allocation)) => {
                        self.report(SchedulerReport::Unanswered(allocation)).await
                    }
                    (Err(_), None) => self.report(SchedulerReport::ListingFailed).await,
                    (Ok(()), None) => {}
                }
            }
            Call::Poll(_) | Call::List => {}
        }
    }

    async fn request(
        &self,
        allocation: AllocationId,
        terms: Option<Box<PlaceholderTerms>>,
        plan: &PlaceholderPlan,
        hosts: HostChoice,
    ) -> Result<PlaceholderRequest, MasterError> {
        let terms =
            terms.ok_or_else(|| StoreError::Missing(format!("the job of attempt {allocation}")))?;
        let (job, array, demand) = (terms.job, terms.array, &terms.demand);
        let submission =
            self.master.stored(move |archive| archive.whole_submission(job, array)).await?;
        Ok(PlaceholderRequest {
            attempt: allocation,
            owner: demand.owner.to_string(),
            name: terms.name.clone(),
            project: submission.project.clone(),
            queue: demand.needs.queue.as_deref().map(Into::into),
            shape: demand.shape,
            memory_mib: plan.memory_mib,
            wall_time: plan.wall_time,
            exclusive: demand.exclusive,
            rerunnable: demand.rerunnable,
            options: terms.options(submission, TimeZone::system()),
            hosts,
            urgent: plan.urgent,
            background: demand.purpose == Purpose::Prepare,
            keeper: KeeperCommand {
                program: self.keeper_program.clone(),
                socket: self.master.config().agents.host_socket.clone(),
                token: terms.token.clone(),
            },
        })
    }

    async fn end_mail(&self, array: &Array) -> Result<Option<EndMail>, MasterError> {
        let (id, ended_in) =
            (array.id, array.end().map_or(JobState::Failed, |(outcome, _)| outcome.state()));
        let submission = self.master.stored(move |archive| archive.submission(id)).await?;
        Ok(end_mail_arguments(submission.options.arguments, ended_in).map(|arguments| EndMail {
            owner: array.demand.owner.to_string(),
            name: array.name.to_string(),
            project: submission.project,
            queue: array.demand.needs.queue.as_deref().map(Into::into),
            arguments,
            exit_code: u8::from(ended_in != JobState::Completed),
        }))
    }

    async fn keep_polling(&self, queues: &Queues) {
        loop {
            let queries = queues.polls.take(self.master.scheduler().owners_per_poll()).await;
            let asked = now();
            if let Ok(jobs) = logged(self.master.scheduler().poll(&queries).await) {
                self.report(SchedulerReport::Polled { asked, queries, jobs }).await;
            }
        }
    }

    async fn keep_listing(&self, queues: &Queues) {
        loop {
            queues.listing.notified().await;
            let scheduler = self.master.scheduler();
            let listed = scheduler.describe().await;
            let listed =
                listed.inspect_err(|error| warn!("cannot list the scheduler's hosts: {error}"));
            let has_guests = listed.is_ok() && scheduler.registers_guests();
            self.report(listed.map_or(SchedulerReport::ListingFailed, SchedulerReport::Listed))
                .await;
            let asked = now();
            if has_guests && let Ok(names) = logged(scheduler.registered_guests().await) {
                let ours = names
                    .iter()
                    .filter_map(|name| VmId::from_name(name, &self.master.config().name.0));
                self.report(SchedulerReport::GuestsListed { asked, vms: ours.collect() }).await;
            }
        }
    }

    async fn report(&self, report: SchedulerReport) {
        self.master.state.tell(Command::FromScheduler(report)).await;
    }
}

fn logged<T, E: std::fmt::Display>(result: Result<T, E>) -> Result<T, E> {
    result.inspect_err(|error| warn!("{error}"))
}
