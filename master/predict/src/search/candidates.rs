//! Promising layouts, for sites that have too many classes of them to simulate each.

use std::cmp::Reverse;

use itertools::Itertools;

use super::classes::{Layout, Space};
use super::partition::{self, Set};
use crate::network::Wire;

/// The most layouts to try for one size and style, among sets that are equally close.
const MOST_ALTERNATIVES: usize = 3;
const MOST_MOVES: usize = 32;

/// A way to lay out any number of processes.
#[derive(Clone, Copy)]
enum Style {
    /// Puts this many processes on each of the hosts that are then fastest.
    Each(u32),
    /// Puts each process where it runs fastest, and otherwise uses few hosts.
    Fastest,
}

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
        let counts = request.per_node.up_to(rooms().max().unwrap_or(0));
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
        let all: Vec<_> = counts.filter_map(family).collect();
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
        Self { space, levels: partition::levels(space.network), families }
    }

    pub(super) fn fastest(&self, size: u32) -> Option<Layout> {
        self.lay_out(Style::Fastest, size).into_iter().next()
    }

    /// Samples every curve: the ends and the doublings first, then ever more points between them.
    pub(super) fn survey(&self) -> impl Iterator<Item = Layout> {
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
            points.into_iter().sorted_unstable().dedup()
        });
        rounds.flat_map(|(size, id)| self.lay_out(self.families[id].style, size))
    }

    /// Proposes the sizes next to `centre` and halfway to the nearest `tried`, then small changes.
    pub(super) fn around(&self, centre: &Layout, tried: &[u32]) -> Vec<Layout> {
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
        let is_new = |it: &Layout| it != centre && self.space.admits(it);
        found.extend(self.moves(centre).filter(is_new).take(MOST_MOVES));
        found
    }

    /// Proposes adding, removing or moving one process, or replacing one host.
    fn moves(&self, centre: &Layout) -> impl Iterator<Item = Layout> {
        let clusters = self.space.clusters(centre);
        let near = self.space.classes.iter().positions(|class| clusters.contains(&class.cluster));
        let near: Vec<_> = near.take(MOST_MOVES).collect();
        let changed = |layout: &Layout, class, from, to| {
            let mut changed = layout.clone();
            changed.change(class, from, to);
            changed
        };
        let grown = |layout: &Layout| {
            let used = layout.groups().map(|(class, each, _)| (class, each));
            let hosts = used.chain(near.iter().map(|class| (*class, 0)));
            Vec::from_iter(hosts.map(|(class, each)| changed(layout, class, each, each + 1)))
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

    /// Lays `size` out in the closest sets that fit, except those that another beats in every way.
    fn lay_out(&self, style: Style, size: u32) -> Vec<Layout> {
        let space = self.space;
        for sets in &self.levels {
            let fitted = sets.iter().filter_map(|set| {
                let classes =
                    space.classes.iter().positions(|it| set.clusters.contains(&it.cluster));
                let layout = match style {
                    Style::Each(each) => self.fill(classes.collect(), each, size),
                    Style::Fastest => self.grow(&classes.collect::<Vec<_>>(), size),
                };
                let layout = layout.filter(|layout| space.admits(layout))?;
                let speeds = layout.groups().map(|(class, each, _)| space.speed(class, each));
                Some((speeds.fold(f64::INFINITY, f64::min), set.wire, layout))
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

    fn fill(&self, mut classes: Vec<usize>, each: u32, size: u32) -> Option<Layout> {
        classes.retain(|class| self.space.classes[*class].room >= each);
        classes.sort_by_key(|class| Reverse(self.space.speed(*class, each).to_bits()));
        let (mut layout, mut left) = (Layout::default(), size);
        for class in classes {
            let hosts = self.space.classes[class].hosts.len() as u32;
            let full = hosts.min(left / each);
            layout.add(class, each, full);
            left -= full * each;
            if full < hosts {
                layout.add(class, std::mem::take(&mut left), 1);
            }
        }
        (left == 0).then_some(layout)
    }

    fn grow(&self, classes: &[usize], size: u32) -> Option<Layout> {
        let (space, request) = (self.space, self.space.request);
        let mut layout = Layout::default();
        while layout.processes() < size {
            let (nodes, least) = (layout.nodes(), request.per_node.least());
            let fuller = layout.groups().map(|(class, each, _)| (class, each, each + 1));
            let fuller = fuller.filter(|(class, _, to)| {
                nodes >= request.nodes.least() && *to <= space.classes[*class].room
            });
            let fresh = classes.iter().map(|class| (*class, 0, least)).filter(|(class, ..)| {
                nodes < request.nodes.most()
                    && layout.used(*class) < space.classes[*class].hosts.len()
            });
            let slowness =
                |(class, _, to): &(usize, u32, u32)| Reverse(space.speed(*class, *to).to_bits());
            let (class, from, to) = fuller.chain(fresh).min_by_key(slowness)?;
            layout.change(class, from, to);
        }
        Some(layout)
    }
}
