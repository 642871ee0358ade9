//! Says where a parallel job was steered, and how close its hosts are.

use std::collections::BTreeSet;

use topcluster_engine::{HostId, Locality};

use crate::jobs::Run;
use crate::{Control, Job};

impl Control {
    pub(super) fn explain_locality(&self, job: &Job, run: &Run) -> impl Iterator<Item = String> {
        let steering = run.locality.map(|locality| self.steering(job, run, locality));
        steering.into_iter().chain(self.closeness(run))
    }

    fn steering(&self, job: &Job, run: &Run, locality: Locality) -> String {
        let group = |leader| format!("the latency group of {}", self.engine.host(leader).name);
        match (locality, job.demand.needs.closeness.lambda()) {
            (Locality::Group { leader, with_room: 1 }, _) => {
                format!("It preferred {}, the only one with room for it.", group(leader))
            }
            (Locality::Group { leader, .. }, Some(lambda)) => {
                format!("It preferred hosts in {}, the best for lambda {lambda}.", group(leader))
            }
            (Locality::Group { leader, .. }, None) => format!(
                "It preferred {}, the smallest of the readiest ones with room for it.",
                group(leader)
            ),
            (Locality::Confined { leader, until }, _) if run.marks.bound.is_none() => {
                let (group, left) = (group(leader), (until - self.now).as_secs());
                format!(
                    "It is communication-heavy, so it waits for {group}, and in {left} s \
                     would take any hosts."
                )
            }
            (Locality::Confined { leader, .. }, _) => {
                format!("It is communication-heavy, so it was confined to {}.", group(leader))
            }
            (Locality::Spanning { groups }, _) => format!(
                "No latency group had room for it, so it preferred {groups} that lie near each other."
            ),
            (Locality::Sooner(time), _) => format!(
                "It preferred warm hosts to close ones: they are ready {:.1} s sooner, which is \
                 more than the distance would cost it.",
                time.as_secs_f64()
            ),
            (Locality::Best, _) => {
                "It preferred hosts from the whole site, since no one group's were better.".into()
            }
        }
    }

    /// This goes by today's measurements, which need not be those that the job was steered by.
    fn closeness(&self, run: &Run) -> Option<String> {
        let hosts: BTreeSet<_> = run.nodes.iter().map(|it| it.host.0 as usize).collect();
        let (hosts, topology) = (Vec::from_iter(hosts), self.engine.topology());
        topology.latency(*hosts.first()?, *hosts.get(1)?)?;
        let leaders = hosts.iter().filter_map(|&host| Some(topology.group_of(host)?.leader));
        let place = match Vec::from_iter(leaders.collect::<BTreeSet<_>>())[..] {
            [leader] => {
                format!("the latency group of {}", self.engine.host(HostId(leader as u32)).name)
            }
            ref leaders => format!("{} latency groups", leaders.len()),
        };
        let latency = topology.mean_latency(&hosts);
        Some(format!("Its hosts lie in {place}, with a mean round trip of {latency:.2} ms."))
    }
}
