//! The core's calls to the scheduler, with names in place of ids.

use std::time::SystemTime;

use topcluster_control::{Array, Control, PlaceholderTerms};
use topcluster_engine::{AllocationId, HostSet, Place, PlaceholderPlan, SchedulerCall};
use topcluster_model::{HostChoice, Name, OwnerQuery, VmId};
use topcluster_schedulers::{GuestNode, InnerRequest, Restart, Trim};

pub(crate) enum Call {
    Submit {
        allocation: AllocationId,
        terms: Option<Box<PlaceholderTerms>>,
        plan: PlaceholderPlan,
        hosts: HostChoice,
    },
    Revise(Name, HostChoice),
    Cancel(Name),
    Requeue(Name),
    Retain(Name, u32),
    Restart(AllocationId, Restart),
    Trim(AllocationId, Trim),
    /// Sends the last mail of an array that has ended, if it asks for one.
    Mail(Box<Array>),
    Poll(Vec<OwnerQuery>),
    List,
    Enrol(Place, GuestNode),
    SubmitInner(InnerRequest),
    Unregister(Option<AllocationId>, Vec<String>),
}

impl Call {
    pub(crate) fn of(call: SchedulerCall, control: &Control) -> Option<Self> {
        Some(match call {
            SchedulerCall::Submit { allocation, plan } => {
                let (terms, hosts) = (
                    control.placeholder_terms(allocation).map(Box::new),
                    named(&plan.hosts, control),
                );
                Self::Submit { allocation, terms, plan, hosts }
            }
            SchedulerCall::Revise { id, hosts, .. } => Self::Revise(id, named(&hosts, control)),
            SchedulerCall::Cancel { id, .. } => Self::Cancel(id),
            SchedulerCall::Requeue { id, .. } => Self::Requeue(id),
            SchedulerCall::Retain { id, restarts } => Self::Retain(id, restarts),
            SchedulerCall::Restart { allocation, id, hosts, shape, may_release } => Self::Restart(
                allocation,
                Restart { id: id.to_string(), hosts: named(&hosts, control), shape, may_release },
            ),
            SchedulerCall::Trim { allocation, id, padded, end } => {
                let end = SystemTime::UNIX_EPOCH + end.since_epoch();
                Self::Trim(allocation, Trim { id: id.to_string(), padded, end })
            }
            SchedulerCall::Poll(queries) => Self::Poll(queries),
            SchedulerCall::ListSite => Self::List,
            SchedulerCall::Enrol(place) => Self::Enrol(place, guest(place.vm?, control)?),
            SchedulerCall::SubmitInner(allocation) => {
                let (job, nodes) =
                    (control.job_in(allocation)?, &control.engine().allocation(allocation)?.nodes);
                Self::SubmitInner(InnerRequest {
                    attempt: allocation,
                    owner: job.demand.owner.to_string(),
                    name: job.name.to_string(),
                    rerunnable: job.demand.rerunnable,
                    nodes: nodes.iter().filter_map(|node| guest(node.vm?, control)).collect(),
                })
            }
            SchedulerCall::Unregister { allocation, vms } => Self::Unregister(
                allocation,
                vms.into_iter().map(|vm| control.vm_name(vm)).collect(),
            ),
        })
    }

    /// What the call is about. Of two waiting calls of one kind about the same thing, the later is enough.
    pub(super) fn subject(&self) -> String {
        match self {
            Self::Submit { allocation, .. }
            | Self::Restart(allocation, _)
            | Self::Trim(allocation, _) => allocation.to_string(),
            Self::Revise(id, _) | Self::Cancel(id) | Self::Retain(id, _) | Self::Requeue(id) => {
                id.to_string()
            }
            Self::Mail(array) => array.id.to_string(),
            Self::Poll(_) | Self::List => String::new(),
            Self::Enrol(place, _) => place.node.to_string(),
            Self::SubmitInner(job) => job.attempt.to_string(),
            Self::Unregister(allocation, nodes) => format!("{allocation:?} {nodes:?}"),
        }
    }
}

fn named(choice: &topcluster_engine::HostChoice, control: &Control) -> HostChoice {
    let names = |hosts: &HostSet| {
        hosts.iter().map(|id| control.engine().host(id).name.to_string()).collect()
    };
    HostChoice {
        allowed: names(&choice.allowed),
        preferred: choice.preferred.as_deref().map(names),
    }
}

fn guest(id: VmId, control: &Control) -> Option<GuestNode> {
    let vm = control.engine().vm(id)?;
    let memory_mib = control.engine().payload_room_mib(&vm.kind);
    Some(GuestNode {
        name: control.vm_name(id),
        address: vm.address?,
        cores: vm.kind.cores,
        memory_mib,
    })
}
