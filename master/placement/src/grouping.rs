//! Mutually exclusive groups of near nodes, after Malik, Huet and Caromel (2012).
//!
//! 1. Initialisation settles the thresholds.
//! 2. Configuration visits the nodes, best known first, and each recruits its neighbours.
//! 3. Reconfiguration joins what missing measurements kept apart, and drops empty groups.

use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::latencies::Latencies;
use crate::threshold::Threshold;

/// A visited node starts a group of its own when more than this share of its recruits would be too
/// far from its leader.
const REGROUPING_INDEX: f64 = 0.5;
/// The mean latency between two groups is trusted once one in this many of their pairs is measured.
const WELL_MEASURED_ONE_IN: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub leader: usize,
    /// The members in ascending order, including the leader.
    pub nodes: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Grouping {
    /// The highest latency between two neighbours.
    pub threshold: f64,
    /// The highest latency between a recruit and its leader.
    pub group_threshold: f64,
    /// The groups, ordered by their first nodes. Every node is in exactly one.
    pub groups: Vec<Group>,
    /// Each node's index in `groups`.
    pub group_of: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Membership {
    leader: usize,
    /// The latency to the node that recruited this one.
    link: f64,
    /// The latency to the leader: measured, or else summed along the recruiters.
    to_leader: f64,
}

/// The measured pairs between two groups.
struct Border {
    sum: f64,
    pairs: usize,
    /// The shortest way from leader to leader.
    span: f64,
}

type Pair = (usize, usize, f64);

fn crosses(members: &[Membership], &(a, b, _): &Pair) -> bool {
    members[a].leader != members[b].leader
}

impl Grouping {
    /// The group threshold defaults to twice the threshold or, for `Mean`, to one deviation above
    /// it.
    pub fn new(latencies: &Latencies, threshold: Threshold, group_threshold: Option<f64>) -> Self {
        let (threshold, usual) = threshold.resolve(latencies);
        let group_threshold = group_threshold.unwrap_or(usual);
        let mut grouping = Self { threshold, group_threshold, ..Self::default() };
        let mut members = grouping.configure(latencies);
        let mut crossing = Vec::from_iter(latencies.pairs().filter(|pair| crosses(&members, pair)));
        while grouping.reconfigure(latencies, &crossing, &mut members) {
            grouping.drop_settled(&mut crossing, &members);
        }

        let mut places = vec![None; members.len()];
        for (node, &Membership { leader, .. }) in members.iter().enumerate() {
            let place = *places[leader].get_or_insert_with(|| {
                grouping.groups.push(Group { leader, nodes: Vec::new() });
                grouping.groups.len() - 1
            });
            grouping.groups[place].nodes.push(node);
            grouping.group_of.push(place);
        }
        grouping
    }

    /// The leaders that a leader should measure next, largest group first. This lets a lone node
    /// find its group, and the halves of a split group find each other. Other nodes get none.
    pub fn leaders_to_probe(&self, latencies: &Latencies, node: usize, most: usize) -> Vec<usize> {
        if self.group_of.get(node).is_none_or(|&own| self.groups[own].leader != node) {
            return Vec::new();
        }
        let is_unknown = |leader| leader != node && latencies.between(node, leader).is_none();
        let mut groups: Vec<_> = self.groups.iter().filter(|it| is_unknown(it.leader)).collect();
        groups.sort_by_key(|group| Reverse(group.nodes.len()));
        groups.iter().take(most).map(|group| group.leader).collect()
    }

    /// A group with no near pair across its border will never join another.
    fn drop_settled(&self, crossing: &mut Vec<Pair>, members: &[Membership]) {
        let mut is_open = vec![false; members.len()];
        let near = crossing.iter().filter(|it| it.2 <= self.threshold && crosses(members, it));
        for &(a, b, _) in near {
            (is_open[members[a].leader], is_open[members[b].leader]) = (true, true);
        }
        let is_open = |node: usize| is_open[members[node].leader];
        crossing.retain(|pair| is_open(pair.0) && is_open(pair.1) && crosses(members, pair));
    }

    fn configure(&self, latencies: &Latencies) -> Vec<Membership> {
        let by_rank =
            (0..latencies.nodes()).sorted_by_key(|&it| Reverse(latencies.peers(it).len()));
        let mut members: Vec<Option<Membership>> = vec![None; by_rank.len()];
        for node in by_rank {
            // A leader's link is zero, so no recruiter can take it from its group.
            let leading = Membership { leader: node, link: 0.0, to_leader: 0.0 };
            let mut own = *members[node].get_or_insert(leading);
            let is_recruit = |&&(peer, link): &&(usize, f64)| {
                link <= self.threshold
                    && members[peer].is_none_or(|it| it.leader != own.leader && link < it.link)
            };
            let recruits: Vec<_> = latencies.peers(node).iter().filter(is_recruit).collect();
            let joined = |own: Membership, &(peer, link): &(usize, f64)| {
                let to_leader = latencies.between(own.leader, peer).unwrap_or(own.to_leader + link);
                (to_leader <= self.group_threshold).then_some(Membership { link, to_leader, ..own })
            };
            let too_far = recruits.iter().filter(|recruit| joined(own, recruit).is_none()).count();
            let is_removable = recruits.iter().any(|recruit| recruit.1 < own.link);
            if is_removable && too_far as f64 > REGROUPING_INDEX * recruits.len() as f64 {
                own = leading;
                members[node] = Some(own);
            }
            for recruit in recruits {
                members[recruit.0] = joined(own, recruit).or(members[recruit.0]);
            }
        }
        members.into_iter().flatten().collect()
    }

    /// Merges each group into a near group that is no smaller, nearest first. Returns whether any
    /// groups merged.
    fn reconfigure(
        &self,
        latencies: &Latencies,
        crossing: &[Pair],
        members: &mut [Membership],
    ) -> bool {
        let mut sizes = vec![0; members.len()];
        members.iter().for_each(|member| sizes[member.leader] += 1);
        let mut borders: FxHashMap<_, Border> = FxHashMap::default();
        let sides = |a: usize, b: usize| {
            let (a, b) = (members[a].leader, members[b].leader);
            if (sizes[a], b) < (sizes[b], a) { (a, b) } else { (b, a) }
        };
        for &(a, b, link) in crossing.iter().filter(|pair| pair.2 <= self.threshold) {
            let span = members[a].to_leader + link + members[b].to_leader;
            let border = borders.entry(sides(a, b)).or_insert(Border { sum: 0.0, pairs: 0, span });
            border.span = border.span.min(span);
        }
        for &(a, b, link) in crossing {
            if let Some(border) = borders.get_mut(&sides(a, b)) {
                border.sum += link;
                border.pairs += 1;
            }
        }
        let merger = |((small, large), border): ((usize, usize), Border)| {
            let mean = border.sum / border.pairs as f64;
            let well_measured = border.pairs > 1
                && border.pairs * WELL_MEASURED_ONE_IN >= sizes[small] * sizes[large];
            let span = latencies.between(small, large).or(well_measured.then_some(mean));
            let span = span.unwrap_or(border.span);
            (mean <= self.threshold && span <= self.group_threshold)
                .then_some((mean, small, large, span))
        };
        let mut mergers: Vec<_> = borders.into_iter().filter_map(merger).collect();
        mergers.sort_by(|a, b| a.0.total_cmp(&b.0).then((a.1, a.2).cmp(&(b.1, b.2))));

        // Within one pass a group either moves or grows, since its borders are then out of date.
        let (mut moved, mut grown) = (vec![None; members.len()], vec![false; members.len()]);
        for &(_, small, large, span) in &mergers {
            if moved[small].is_none() && moved[large].is_none() && !grown[small] {
                moved[small] = Some((large, span));
                grown[large] = true;
            }
        }
        for (node, member) in members.iter_mut().enumerate() {
            if let Some((leader, span)) = moved[member.leader] {
                let to_leader = latencies.between(leader, node).unwrap_or(member.to_leader + span);
                *member = Membership { leader, to_leader, ..*member };
            }
        }
        !mergers.is_empty()
    }
}
