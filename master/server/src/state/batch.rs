//! The effects of a group of messages, sorted into what is stored and what follows the commit.

use std::ops::Range;

use topcluster_control::{Archive, Control, Effect, LinkId, Task};
use topcluster_engine::HostOrder;
use topcluster_model::JobId;

use crate::archive::Commit;
use crate::links::Outgoing;
use crate::scheduling::Call;
use crate::state_handle::Answer;

#[derive(Default)]
pub(super) struct Batch {
    pub(super) messages: usize,
    pub(super) commit: Commit,
    pub(super) outputs: Vec<Output>,
}

pub(super) enum Output {
    Host(LinkId, Outgoing),
    Scheduler(Call),
    Task(Task),
    /// Wakes the requests that follow these jobs.
    Wake(Range<JobId>),
    Answer(Answer),
}

impl Batch {
    /// Each output takes what it needs from the state as it is now, and not as it is after the commit.
    pub(super) fn take_effects(&mut self, control: &mut Control) {
        while let Some(effect) = control.poll_effect() {
            match effect {
                Effect::Scheduler(call) => {
                    self.outputs.extend(Call::of(call, control).map(Output::Scheduler))
                }
                Effect::Order(link, order) => self.send(link, outgoing(order, control)),
                Effect::Message(link, message) => self.send(link, Some(Outgoing::Message(message))),
                Effect::LaunchNext { link, place, call } => {
                    self.send(
                        link,
                        control.node_plan(place).map(|plan| Outgoing::Next(Box::new(plan), call)),
                    );
                }
                Effect::Archive(archive) => {
                    if let Archive::EndedArray(array) = &archive {
                        // Members that were never made end with their array.
                        self.outputs.push(Output::Wake(array.members()));
                        self.outputs.push(Output::Scheduler(Call::Mail(array.clone())));
                    }
                    self.commit.archive.push(archive);
                }
                Effect::Recall(id) => self.commit.recalls.push(id),
                Effect::Task(task) => self.outputs.push(Output::Task(task)),
            }
        }
    }

    fn send(&mut self, link: LinkId, outgoing: Option<Outgoing>) {
        self.outputs.extend(outgoing.map(|outgoing| Output::Host(link, outgoing)));
    }
}

fn outgoing(order: HostOrder, control: &Control) -> Option<Outgoing> {
    if let Some((place, task)) = control.image_task(&order) {
        return Some(Outgoing::Image(Box::new(control.node_plan(place)?), task));
    }
    Some(match order {
        HostOrder::Install { place, order } => {
            Outgoing::Install(Box::new(control.node_plan(place)?), *order)
        }
        HostOrder::Launch(place) => Outgoing::Launch(Box::new(control.node_plan(place)?)),
        order => Outgoing::Message(Box::new(control.message_for(order)?)),
    })
}
