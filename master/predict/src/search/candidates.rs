//! Promising allocations, for sites that have too many classes of them to simulate each.

use std::cmp::Reverse;

use super::classes::{Allocation, Space};
use super::partition::{self, Set};
use crate::site::Wire;

/// For one size and style, among sets that are equally close.
const MOST_ALTERNATIVES: usize = 3;
const MOST_MOVES: usize = 32;

/// A way to lay out any number of processes.
#[derive(Clone, Copy)]
enum Style {
    /// So many on each of the hosts that are then fastest.
    Each(u32),
    /// Each process where it runs fastest, and otherwise on few hosts.
    Fastest,
}

/// One style's scaling curve.
struct Family {
    style: Style,
    sizes: Vec<u32>,
}

pub(super) struct Candidates<'a> {
    space: &'a Space<'a>,
    levels: Vec<Vec<Set>>,
    families: Vec<Family>,
}

impl<'a> Candidates<'a> {
    pub(super) fn new(space: &'a Space<'a>) -> Self {
        let request = space.request;
        let rooms = || space.classes.iter().map(|class| class.room);
        let counts: Vec<_> = request.per_node.up_to(rooms().max().unwrap_or(0)).collect();
        let family = |each: u32| {
            let classes = space.classes.iter().filter(|class| class.room >= each);
            let hosts = classes.map(|class| class.hosts.len() as u32).sum();
            let fits = |size: &u32| {
                let (nodes, rest) = (size.div_ceil(each), size % each);
                (nodes <= hosts && request.nodes.contains(nodes))
                    && (rest == 0 || !request.uniform && request.per_node.contains(rest))
            };
            let sizes: Vec<_> = space.sizes.iter().copied().filter(fits).collect();
            (!sizes.is_empty()).then_some(Family { style: Style::Each(each), sizes })
        };
        let all: Vec<_> = counts.iter().filter_map(|each| family(*each)).collect();
        let last = all.len().saturating_sub(1);
        let is_notable = |(at, family): &(usize, Family)| {
            let is_natural = |each: u32| each.is_power_of_two() || rooms().any(|room| room == each);
            last < 8
                || [0, last].contains(at)
                || matches!(family.style, Style::Each(n) if is_natural(n))
        };
        let notable = all.into_iter().enumerate().filter(is_notable).rev();
        let mut families: Vec<_> = notable.map(|(_, family)| family).collect();
        if !request.uniform {
            families.push(Family { style: Style::Fastest, sizes: space.sizes.clone() });
        }
        Self { space, levels: partition::levels(space.site), families }
    }

    pub(super) fn fastest(&self, size: u32) -> Option<Allocation> {
        self.lay_out(Style::Fastest, size).into_iter().next()
    }

    /// Points along every curve: the ends and the doublings first, then ever more between them.
    pub(super) fn survey(&self) -> impl Iterator<Item = Allocation> {
        let rounds = (0..6).flat_map(move |round| {
            let per_doubling = 1 << round;
            let mut points = Vec::new();
            for (id, Family { sizes, .. }) in self.families.iter().enumerate() {
                let steps = (0..=14 * per_doubling).filter(|step| round == 0 || step % 2 == 1);
                points.extend(steps.filter_map(|step| {
                    let wanted = (f64::from(step) / f64::from(per_doubling)).exp2().round() as u32;
                    let size = sizes.get(sizes.partition_point(|size| *size < wanted));
                    Some((*size.or(sizes.last())?, id))
                }));
            }
            points.sort_unstable();
            points.dedup();
            points
        });
        rounds.flat_map(|(size, id)| self.lay_out(self.families[id].style, size))
    }

    /// Sizes beside that of `centre` and halfway to the nearest `tried`, and then small changes.
    pub(super) fn around(&self, centre: &Allocation, tried: &[u32]) -> Vec<Allocation> {
        let size = centre.processes();
        let below = tried.iter().filter(|tried| **tried < size).max().unwrap_or(&0);
        let above = tried.iter().filter(|tried| **tried > size).min().unwrap_or(&size);
        let mut found = Vec::new();
        for Family { style, sizes } in &self.families {
            if matches!(style, Style::Each(each) if centre.groups().all(|it| it.1 != *each)) {
                continue;
            }
            let place = |wanted: u32| sizes.partition_point(|size| *size < wanted);
            let beside = [place(size).wrapping_sub(1), place(size + 1)];
            let halfway = [below, above].map(|tried| place(size.midpoint(*tried)));
            let sizes = halfway.iter().chain(&beside).filter_map(|at| sizes.get(*at));
            found.extend(sizes.flat_map(|size| self.lay_out(*style, *size)));
        }
        let is_new = |it: &Allocation| it != centre && self.space.admits(it);
        found.extend(self.moves(centre).filter(is_new).take(MOST_MOVES));
        found
    }

    /// A process more, one fewer or one elsewhere, or another host in the place of one.
    fn moves(&self, centre: &Allocation) -> impl Iterator<Item = Allocation> {
        let clusters = self.space.clusters(centre);
        let near = self.space.classes.iter().enumerate();
        let near = near.filter(|(_, class)| clusters.contains(&class.cluster));
        let near: Vec<_> = near.map(|(id, _)| id).take(MOST_MOVES).collect();
        let changed = |allocation: &Allocation, class, from, to| {
            let mut changed = allocation.clone();
            changed.change(class, from, to);
            changed
        };
        let grown = |allocation: &Allocation| {
            let used = allocation.groups().map(|(class, each, _)| (class, each));
            let hosts = used.chain(near.iter().map(|class| (*class, 0)));
            Vec::from_iter(hosts.map(|(class, each)| changed(allocation, class, each, each + 1)))
        };
        let mut moves = grown(centre);
        for (class, each, _) in centre.groups().take(MOST_MOVES) {
            let (shrunk, without) =
                (changed(centre, class, each, each - 1), changed(centre, class, each, 0));
            moves.extend(grown(&shrunk));
            moves.extend(near.iter().map(|other| changed(&without, *other, 0, each)));
            moves.extend([shrunk, without]);
        }
        moves.into_iter()
    }

    /// In the closest sets that are large enough, except those that another beats in every way.
    fn lay_out(&self, style: Style, size: u32) -> Vec<Allocation> {
        let space = self.space;
        for sets in &self.levels {
            let fitted = sets.iter().filter_map(|set| {
                let classes = 0..space.classes.len();
                let classes =
                    classes.filter(|id| set.clusters.contains(&space.classes[*id].cluster));
                let allocation = match style {
                    Style::Each(each) => self.fill(classes.collect(), each, size),
                    Style::Fastest => self.grow(&classes.collect::<Vec<_>>(), size),
                };
                let allocation = allocation.filter(|allocation| space.admits(allocation))?;
                let speeds = allocation.groups().map(|(class, each, _)| space.speed(class, each));
                Some((speeds.fold(f64::INFINITY, f64::min), set.wire, allocation))
            });
            let mut fitted: Vec<_> = fitted.collect();
            fitted.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.latency.total_cmp(&b.1.latency)));
            let mut faster: Vec<Wire> = Vec::new();
            fitted.retain(|(_, wire, _)| {
                let beats =
                    |it: &Wire| it.latency <= wire.latency && it.bandwidth >= wire.bandwidth;
                let is_beaten = faster.iter().any(beats);
                faster.push(*wire);
                !is_beaten
            });
            if !fitted.is_empty() {
                return fitted.into_iter().take(MOST_ALTERNATIVES).map(|it| it.2).collect();
            }
        }
        Vec::new()
    }

    fn fill(&self, mut classes: Vec<usize>, each: u32, size: u32) -> Option<Allocation> {
        classes.retain(|class| self.space.classes[*class].room >= each);
        classes.sort_by_key(|class| Reverse(self.space.speed(*class, each).to_bits()));
        let (mut allocation, mut left) = (Allocation::default(), size);
        for class in classes {
            let hosts = self.space.classes[class].hosts.len() as u32;
            let full = hosts.min(left / each);
            allocation.add(class, each, full);
            left -= full * each;
            if full < hosts {
                allocation.add(class, std::mem::take(&mut left), 1);
            }
        }
        (left == 0).then_some(allocation)
    }

    fn grow(&self, classes: &[usize], size: u32) -> Option<Allocation> {
        let (space, request) = (self.space, self.space.request);
        let mut allocation = Allocation::default();
        while allocation.processes() < size {
            let (nodes, least) = (allocation.nodes(), request.per_node.least());
            let fuller = allocation.groups().map(|(class, each, _)| (class, each, each + 1));
            let fuller = fuller.filter(|(class, _, to)| {
                nodes >= request.nodes.least() && *to <= space.classes[*class].room
            });
            let fresh = classes.iter().map(|class| (*class, 0, least)).filter(|(class, ..)| {
                nodes < request.nodes.most()
                    && allocation.used(*class) < space.classes[*class].hosts.len()
            });
            let slowness =
                |(class, _, to): &(usize, u32, u32)| Reverse(space.speed(*class, *to).to_bits());
            let (class, from, to) = fuller.chain(fresh).min_by_key(slowness)?;
            allocation.change(class, from, to);
        }
        Some(allocation)
    }
}
