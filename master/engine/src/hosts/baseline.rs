//! Chooses the image, CPU model and machine type with which a resumable job can move the most freely.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use topcluster_model::{BaseImage, Baseline, Hardware, HardwareOffer, Name};

use super::host::HostFacts;
use super::host_set::HostId;
use crate::demand::Needs;
use crate::engine::Engine;

impl Engine {
    /// Of what all of the `given` hosts have, takes what the most of the job's other hosts have too,
    /// and of that the best.
    pub fn choose_baseline(&self, needs: &Needs, given: &[HostId]) -> Option<Baseline> {
        let needs = &Needs { baseline: None, ..needs.clone() };
        let addressed = self.hosts().filter(|(_, host)| self.cluster.is_addressed(host, needs));
        let able = addressed.filter_map(|(id, host)| {
            let facts = host.facts.as_ref().filter(|facts| !facts.hardware.cpu.is_empty())?;
            Some(Candidate {
                is_given: given.contains(&id),
                image: [facts.image_for(needs)?.base()],
                facts,
            })
        });
        let mut hosts = Vec::from_iter(able);
        let image = narrow(&mut hosts, given.len(), |host| &host.image)?;
        let mut of_hardware = |part: fn(&HardwareOffer) -> &Vec<Name>| {
            narrow(&mut hosts, given.len(), |host| part(&host.facts.hardware))
        };
        let hardware = Hardware {
            cpu: of_hardware(|it| &it.cpu)?,
            pc: of_hardware(|it| &it.pc)?,
            q35: of_hardware(|it| &it.q35)?,
        };
        Some(Baseline { hardware, image })
    }
}

struct Candidate<'a> {
    is_given: bool,
    image: [BaseImage; 1],
    facts: &'a HostFacts,
}

/// Chooses one of the options, which each host lists from the best down, and keeps the hosts that have it.
fn narrow<'a, T: Clone + Ord + Hash>(
    hosts: &mut Vec<Candidate<'a>>,
    given: usize,
    options: impl for<'b> Fn(&'b Candidate<'a>) -> &'b [T],
) -> Option<T> {
    let mut votes: FxHashMap<&T, (usize, usize, usize)> = FxHashMap::default();
    for host in &*hosts {
        for (place, option) in options(host).iter().enumerate() {
            let (of_given, of_all, places) = votes.entry(option).or_default();
            (*of_given, *of_all, *places) =
                (*of_given + usize::from(host.is_given), *of_all + 1, *places + place);
        }
    }
    let possible = votes.into_iter().filter(|(_, (of_given, ..))| *of_given == given);
    let chosen = possible
        .max_by_key(|(option, (_, of_all, places))| (*of_all, Reverse(*places), *option))?
        .0
        .clone();
    hosts.retain(|host| options(host).contains(&chosen));
    Some(chosen)
}
