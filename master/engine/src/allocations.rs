//! The open allocations, by their ids.
//!
//! Events come in runs about one allocation, one from each of its hosts. So the allocation that was
//! changed last stays beside the map, where the next event finds it without a search.

use rustc_hash::FxHashMap;

use crate::{Allocation, AllocationId};

#[derive(Default)]
pub(crate) struct Allocations {
    latest: Option<Box<Allocation>>,
    others: FxHashMap<AllocationId, Box<Allocation>>,
}

impl Allocations {
    #[inline]
    pub(crate) fn get(&self, id: AllocationId) -> Option<&Allocation> {
        let latest = self.latest.as_ref().filter(|alloc| alloc.id == id);
        latest.or_else(|| self.others.get(&id)).map(|alloc| &**alloc)
    }

    pub(crate) fn get_mut(&mut self, id: AllocationId) -> Option<&mut Allocation> {
        let latest = self.latest.as_mut().filter(|alloc| alloc.id == id);
        latest.or_else(|| self.others.get_mut(&id)).map(|alloc| &mut **alloc)
    }

    #[inline]
    pub(crate) fn take(&mut self, id: AllocationId) -> Option<Box<Allocation>> {
        self.latest.take_if(|alloc| alloc.id == id).or_else(|| self.others.remove(&id))
    }

    pub(crate) fn insert(&mut self, alloc: Box<Allocation>) {
        self.take(alloc.id);
        self.put_back(alloc);
    }

    #[inline]
    pub(crate) fn put_back(&mut self, alloc: Box<Allocation>) {
        if let Some(earlier) = self.latest.replace(alloc) {
            self.others.insert(earlier.id, earlier);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Allocation> {
        self.latest.iter().chain(self.others.values()).map(|alloc| &**alloc)
    }

    pub(crate) fn len(&self) -> usize {
        self.others.len() + usize::from(self.latest.is_some())
    }
}
