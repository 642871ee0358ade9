//! Sets of hosts as bits, so that combining two costs a word for every 64 hosts.

use std::iter::successors;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use topcluster_model::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostId(pub u32);

pub type HostChoice = topcluster_model::HostChoice<Arc<HostSet>>;

#[derive(Clone, Debug, Default)]
pub struct HostSet(FixedBitSet);

impl HostSet {
    pub fn contains(&self, host: HostId) -> bool {
        self.0.contains(host.0 as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = HostId> {
        self.0.ones().map(|index| HostId(index as u32))
    }

    /// The members that `other` has too.
    pub fn common<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = HostId> {
        let words = self.0.as_slice().iter().zip(other.0.as_slice()).map(|(a, b)| a & b);
        (0..).zip(words).filter(|(_, word)| *word != 0).flat_map(|(index, word)| {
            let rests =
                successors(Some(word), |rest| Some(rest & (rest - 1)).filter(|it| *it != 0));
            rests.map(move |rest| HostId(index * usize::BITS + rest.trailing_zeros()))
        })
    }

    #[inline]
    pub fn set(&mut self, host: HostId, member: bool) {
        let index = host.0 as usize;
        self.0.grow(index + 1);
        self.0.set(index, member);
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.0.intersect_with(&other.0);
        both
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.0.difference_with(&other.0);
        rest
    }

    pub(crate) fn count(&self) -> usize {
        self.0.count_ones(..)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    pub(crate) fn is_subset(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }
}

/// Sets with the same members are equal, whatever room each has grown.
impl PartialEq for HostSet {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.is_subset(other) && other.is_subset(self)
    }
}

impl FromIterator<HostId> for HostSet {
    fn from_iter<I: IntoIterator<Item = HostId>>(hosts: I) -> Self {
        Self(hosts.into_iter().map(|host| host.0 as usize).collect())
    }
}

/// The hosts that have something, by that thing's name.
#[derive(Default)]
pub(crate) struct HostIndex {
    sets: FxHashMap<Name, HostSet>,
    nobody: HostSet,
}

impl HostIndex {
    pub(crate) fn get(&self, name: &Name) -> &HostSet {
        self.sets.get(name).unwrap_or(&self.nobody)
    }

    pub(crate) fn set(&mut self, name: &Name, host: HostId, member: bool) {
        let hosts = self.sets.entry(name.clone()).or_default();
        hosts.set(host, member);
        if hosts.is_empty() {
            self.sets.remove(name);
        }
    }
}
