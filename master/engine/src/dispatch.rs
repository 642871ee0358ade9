//! The way from an event or a timer to the code that handles it.

use crate::node::Step;
use crate::timer::Timer;
use crate::{Action, Config, Ending, Engine, Event, RecordKey, SchedulerReport, Time};

impl Engine {
    /// An engine whose state is never stored. See [`Engine::restore`] for the other kind.
    pub fn new(config: Config, now: Time) -> Self {
        let mut engine = Self { config, now, ..Self::default() };
        engine.timers.set(Timer::ListSite, now);
        if engine.config.poll_interval.is_some() {
            engine.timers.set(Timer::Poll, now);
        }
        engine
    }

    /// The pools come within their new budgets at once.
    pub fn reconfigure(&mut self, config: Config) {
        self.config = config;
        self.timers.set(Timer::ListSite, self.now);
        for (id, state) in Vec::from_iter(self.vms().map(|vm| (vm.id, vm.state))) {
            // This sets its expiry anew.
            self.set_vm_state(id, state);
        }
        for host in Vec::from_iter(self.hosts().filter(|it| it.1.connected).map(|it| it.0)) {
            self.trim_pool(host);
            self.trim_images(host);
        }
    }

    /// Sets the time for all calls that follow.
    pub fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Cancel(id) => self.with(id, Self::cancel),
            Event::Fail { allocation, reason } => {
                self.with(allocation, |engine, alloc| engine.end(alloc, Ending::Failed(reason)));
            }
            Event::Checkpoint(id, cause) => {
                self.with(id, |engine, alloc| engine.call_for_save(alloc, cause))
            }
            Event::Saved(report) => {
                self.with(report.node.attempt, |engine, alloc| engine.saved(alloc, *report))
            }
            Event::Restored(id) => self.with(id, Self::doubt),
            // Pending placeholders keep their place, and are withdrawn only if they start.
            Event::Pause(paused) => {
                self.backlog.paused = paused;
                self.changed(RecordKey::Totals);
            }
            Event::Drain { host, reason } => self.drain(host, reason),
            Event::Scheduler(report) => self.handle_scheduler(report),
            Event::HostConnected(arrival) => self.host_connected(*arrival),
            Event::HostDisconnected(host) => self.host_disconnected(host),
            Event::KeeperArrived { host, keeper } => self.keeper_arrived(host, &keeper),
            Event::KeeperLeft { host, allocation } => {
                self.with(allocation, |engine, alloc| engine.keeper_left(alloc, host));
            }
            Event::VmReady { vm, address, router, is_clone } => {
                self.with_node_of(vm, |engine, alloc, rank| {
                    engine.vm_ready(alloc, rank, (address, router), is_clone)
                });
            }
            Event::VmUnfit { node, vm, tier, size } => {
                self.with(node.attempt, |engine, alloc| {
                    engine.vm_unfit(alloc, node.rank, vm, (tier, size))
                });
            }
            Event::VmUsed { vm, usage } => {
                self.with_node_of(vm, |_, alloc, rank| alloc.node_mut(rank).usage = Some(usage));
            }
            Event::VmShelved { vm, disk_mib } => self.vm_shelved(vm, disk_mib),
            Event::VmGone { vm, cause } => {
                self.blame_for_vm(vm, &cause);
                self.vm_gone(vm, &cause);
            }
            Event::ImageResolved { node, image } => {
                self.with(node.attempt, |engine, it| engine.image_resolved(it, node.rank, image));
            }
            Event::ImageProgress { allocation, line } => {
                self.with(allocation, |_, alloc| alloc.progress = Some(line));
            }
            Event::ImageReady { host, node, key, size_mib } => {
                self.add_image(host, key, size_mib);
                self.with(node.attempt, |engine, alloc| engine.image_ready(alloc, node.rank, host));
                self.trim_images(host);
            }
            Event::Installed { node, digest, size_mib, build_kept } => {
                self.with(node.attempt, |engine, alloc| {
                    engine.installed(alloc, node.rank, &digest, size_mib, build_kept);
                });
            }
            Event::Joined(node) => {
                self.with(node.attempt, |_, it| it.answered(node.rank, &Step::Joining, Step::Idle));
            }
            Event::Started(allocation) => self.with(allocation, Self::started),
            Event::Exited { allocation, exit } => {
                self.with(allocation, |engine, alloc| engine.exited(alloc, exit));
            }
            Event::NodeFaulted { node, reason } => {
                self.with(node.attempt, |engine, alloc| {
                    engine.node_faulted(alloc, node.rank, reason)
                });
            }
            Event::Finished(node) => {
                self.with(node.attempt, |_, it| {
                    it.answered(node.rank, &Step::Finishing, Step::Idle)
                });
            }
        }
    }

    fn handle_scheduler(&mut self, report: SchedulerReport) {
        match report {
            SchedulerReport::Listed(inventory) => self.site_listed(inventory),
            SchedulerReport::ListingFailed => {
                self.placeholders.listing_heard = self.now;
                self.list_site_soon();
            }
            SchedulerReport::GuestsListed { asked, vms } => self.guests_listed(asked, vms),
            SchedulerReport::Submitted { allocation, result } => self.submitted(allocation, result),
            SchedulerReport::Ended { allocation, end } => {
                self.with(allocation, |engine, alloc| engine.placeholder_ended(alloc, end));
            }
            SchedulerReport::Polled { asked, queries, jobs } => self.polled(asked, queries, jobs),
            SchedulerReport::InnerSubmitted { allocation, result } => {
                self.with(allocation, |engine, alloc| engine.inner_submitted(alloc, result));
            }
            SchedulerReport::Unregistered(allocation) => self.with(allocation, Self::unregistered),
            SchedulerReport::Unanswered(allocation) => self.repeat_calls_soon(allocation),
        }
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.timers.next()
    }

    pub fn handle_timeout(&mut self) {
        while let Some(timer) = self.timers.pop_due(self.now) {
            match timer {
                Timer::ListSite => self.list_site(),
                Timer::Poll => self.poll_scheduler(),
                Timer::SiteChanged => self.site_settled(),
                Timer::PollOwner(owner) => self.poll_owners([owner]),
                Timer::LaneRetry(lane) => self.backlog.retry_lane(&lane),
                Timer::CallRetry(id) => self.with(id, |engine, alloc| {
                    engine.forget_restart(alloc);
                    engine.repeat_calls(alloc);
                }),
                Timer::StartSaved(id) => self.with(id, |_, _| {}),
                Timer::TotalTime(id) => self.with(id, Self::total_time_is_up),
                Timer::Deadline(id) => self.with(id, Self::deadline_passed),
                Timer::Lease(id) => self.with(id, Self::lease_ran_out),
                Timer::NextGroup(id) | Timer::Patience(id) => {
                    self.revise_placeholder(id);
                    // Those behind it depend on whether it starts.
                    self.placeholders.preferences_stale = true;
                }
                Timer::ReturnToService(host) => self.return_to_service(host),
                Timer::Expire(vm) => self.discard_vm(vm),
            }
        }
    }

    #[inline]
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Makes the decisions that depend on many events, once for all that came since the last call.
    pub fn schedule(&mut self) {
        while let Some(node) = self.woken.pop_front() {
            self.with(node.attempt, |engine, alloc| engine.wake(alloc, node.rank));
        }
        self.revise_next_placeholders();
        self.submit_from_backlog();
    }
}
