//! Jobs in the order of their arrival, in blocks, so that one comes or goes without moving the rest.

use std::ops::Range;

use topcluster_api::Order;
use topcluster_model::JobId;

use super::block::{Block, CAPACITY, Part};

/// No block is empty. Each comes with a number that none of its jobs is below, and that all of the
/// earlier blocks' are.
#[derive(Default)]
pub(super) struct List(Vec<(u64, Block)>);

impl List {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The block that has this number, or would.
    fn block_for(&self, number: u64) -> usize {
        self.0.partition_point(|(least, _)| *least <= number).saturating_sub(1)
    }

    fn locate(&self, id: JobId) -> Option<(usize, usize)> {
        // Most jobs that are looked for are newer than all in the list.
        self.0.last()?.1.ids().last().filter(|last| id.number() <= last.number())?;
        let at = self.block_for(id.number());
        Some((at, self.0[at].1.place_of(id).ok()?))
    }

    pub(super) fn name_of(&self, id: JobId) -> Option<&[u8]> {
        self.locate(id).map(|(at, place)| self.0[at].1.name(place))
    }

    /// The job must not be in the list.
    pub(super) fn insert(&mut self, id: JobId, name: &str) {
        let (number, at) = (id.number(), self.block_for(id.number()));
        let is_last = at + 1 >= self.0.len();
        let Some((least, block)) = self.0.get_mut(at) else {
            self.0 = vec![(number, Block::default())];
            return self.insert(id, name);
        };
        let (Ok(place) | Err(place)) = block.place_of(id);
        if block.ids().len() < CAPACITY {
            *least = number.min(*least);
            return block.insert(place, id, name.as_bytes());
        }
        // A list mostly grows at its end, and then leaves full blocks behind.
        let next = if is_last && place == CAPACITY {
            (number, Block::default())
        } else {
            let half = CAPACITY / 2;
            let upper = (block.ids()[half].number(), block.copy(half..CAPACITY));
            *block = block.copy(0..half);
            upper
        };
        self.0.insert(at + 1, next);
        self.insert(id, name);
    }

    pub(super) fn remove(&mut self, id: JobId) {
        let Some((at, place)) = self.locate(id) else { return };
        self.0[at].1.remove(place);
        if self.0[at].1.ids().is_empty() {
            self.0.remove(at);
        }
    }

    /// The first `most` jobs with these numbers and this part in their names.
    pub(super) fn find(
        &self,
        numbers: &Range<u64>,
        mut part: Option<&mut Part<'_>>,
        order: Order,
        most: usize,
    ) -> Vec<JobId> {
        let blocks = self.0.get(self.block_for(numbers.start)..=self.block_for(numbers.end));
        let mut blocks = blocks.unwrap_or_default().iter();
        let (mut found, mut matching) = (Vec::new(), Vec::new());
        while found.len() < most
            && let Some((_, block)) =
                if order == Order::Oldest { blocks.next() } else { blocks.next_back() }
        {
            match &mut part {
                Some(part) => block.find(part, &mut matching),
                None => matching.extend(block.ids()),
            }
            if order == Order::Newest {
                matching.reverse();
            }
            found.extend(matching.drain(..).filter(|id| numbers.contains(&id.number())));
        }
        found.truncate(most);
        found
    }
}
