//! A list for each state and each set of jobs that can be asked for.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use topcluster_api::{JobState, Order, fold_case, is_application};
use topcluster_control::Listed;
use topcluster_model::{JobId, Name};

use super::block::Part;
use super::list::List;

/// By state.
type Lists = [List; JobState::Cancelled as usize + 1];

#[derive(Clone, PartialEq, Eq, Hash)]
enum Scope {
    Everybody,
    Owner(Name),
    Members(JobId),
}

/// By the labels of the applications that the jobs use.
type ByStack = HashMap<Box<[Name]>, HashMap<Scope, Lists>>;

#[derive(Default)]
pub(crate) struct Index(Mutex<ByStack>);

pub(crate) struct Query<'a> {
    /// With this, the owner is not looked at. Without it, no member is found.
    pub(crate) array: Option<JobId>,
    pub(crate) owner: Option<&'a str>,
    pub(crate) state: Option<JobState>,
    /// A part of the name, in any case.
    pub(crate) name: Option<&'a str>,
    /// `name` or `name/version`. With it, no member is found.
    pub(crate) application: Option<&'a str>,
    pub(crate) numbers: Range<u64>,
    pub(crate) order: Order,
    pub(crate) most: usize,
}

fn scopes(job: &Listed) -> impl Iterator<Item = Scope> {
    let own = job.member_of.map_or_else(|| Scope::Owner(job.owner.clone()), Scope::Members);
    job.member_of.is_none().then_some(Scope::Everybody).into_iter().chain([own])
}

/// The empty stack has all jobs.
fn stacks(job: &Listed) -> impl Iterator<Item = &[Name]> {
    let own = Some(&job.applications[..]).filter(|labels| !labels.is_empty());
    [&[][..]].into_iter().chain(own).chain(job.other_applications.chunks(1))
}

fn uses(stack: &[Name], wanted: &str) -> bool {
    stack.iter().any(|label| is_application(label, wanted))
}

impl Index {
    /// Replaces what the index had of the job.
    pub(crate) fn put(&self, job: &Listed) {
        let (name, mut all) = (fold_case(&job.name), self.lock());
        for stack in stacks(job) {
            let of_stack = all.entry(stack.into()).or_default();
            for scope in scopes(job) {
                let lists = of_stack.entry(scope).or_default();
                if lists[job.state as usize].name_of(job.id) != Some(name.as_bytes()) {
                    lists.iter_mut().for_each(|list| list.remove(job.id));
                    lists[job.state as usize].insert(job.id, &name);
                }
            }
        }
    }

    pub(crate) fn remove(&self, job: &Listed) {
        let mut all = self.lock();
        for stack in stacks(job) {
            let Some(of_stack) = all.get_mut(stack) else { continue };
            for scope in scopes(job) {
                let Some(lists) = of_stack.get_mut(&scope) else { continue };
                lists.iter_mut().for_each(|list| list.remove(job.id));
                if lists.iter().all(List::is_empty) {
                    of_stack.remove(&scope);
                }
            }
            if of_stack.is_empty() {
                all.remove(stack);
            }
        }
    }

    /// Whether any job on record, or any of the owner's, uses this `name` or `name/version`.
    pub(crate) fn has_application(&self, wanted: &str, owner: Option<&str>) -> bool {
        let scope = owner.map_or(Scope::Everybody, |owner| Scope::Owner(owner.into()));
        self.lock().iter().any(|(stack, lists)| uses(stack, wanted) && lists.contains_key(&scope))
    }

    pub(crate) fn find(&self, query: &Query<'_>) -> Vec<JobId> {
        let Query { array, owner, state, name, application, order, most, .. } = *query;
        let owned = || owner.map_or(Scope::Everybody, |owner| Scope::Owner(owner.into()));
        let name = name.map(fold_case);
        let (scope, all) = (array.map_or_else(owned, Scope::Members), self.lock());
        let stacks = match application {
            Some(wanted) => all.iter().filter(|it| uses(it.0, wanted)).map(|it| it.1).collect(),
            None => Vec::from_iter(all.get(&[][..])),
        };
        let lists = stacks.into_iter().filter_map(|of_stack| of_stack.get(&scope));
        let lists = lists.flat_map(|lists| {
            state.map_or(&lists[..], |it| std::slice::from_ref(&lists[it as usize]))
        });
        let (mut found, mut numbers) = (Vec::new(), query.numbers.clone());
        let mut part = name.as_deref().map(Part::new);
        for list in lists.filter(|list| !list.is_empty()) {
            found.extend(list.find(&numbers, part.as_mut(), order, most));
            query.keep_first(&mut found);
            // The other lists need no search beyond the end of a full page.
            match (found.last().filter(|_| found.len() == most), order) {
                (Some(last), Order::Oldest) => numbers.end = last.number(),
                (Some(last), Order::Newest) => numbers.start = last.number(),
                (None, _) => {}
            }
        }
        found
    }

    fn lock(&self) -> MutexGuard<'_, ByStack> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Query<'_> {
    /// Makes a page of these.
    pub(crate) fn keep_first(&self, ids: &mut Vec<JobId>) {
        ids.sort_by_key(|id| if self.order == Order::Oldest { id.number() } else { !id.number() });
        ids.dedup();
        ids.truncate(self.most);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fastrand::Rng;

    use super::*;

    const STATES: [JobState; 4] =
        [JobState::Queued, JobState::Running, JobState::Failed, JobState::Cancelled];
    const NUMBERS: u64 = 6000;

    fn text(random: &mut Rng, most: usize) -> String {
        let letters = ['a', 'b', 'A', '-', '1', 'é', 'É', '\0'];
        (0..random.usize(..=most)).map(|_| letters[random.usize(..letters.len())]).collect()
    }

    fn job(random: &mut Rng, number: u64) -> Listed {
        let stacks: [&[&str]; 4] = [&[], &["lib/1"], &["lib/1", "App/1"], &["lib/1.2", "App/2"]];
        let stack = stacks[if number.is_multiple_of(5) { 0 } else { number as usize / 2 % 4 }];
        Listed {
            applications: stack.iter().map(|label| (*label).into()).collect(),
            other_applications: Vec::from_iter((number % 10 == 1).then(|| "App/3".into())),
            id: if number.is_multiple_of(7) { JobId::adopted(number) } else { JobId(number) },
            member_of: number.is_multiple_of(5).then_some(JobId(1)),
            owner: if number.is_multiple_of(3) { "al" } else { "bo" }.into(),
            name: if random.bool() { "same".into() } else { text(random, 9).into() },
            state: STATES[random.usize(..STATES.len()).min(random.usize(..STATES.len()))],
        }
    }

    fn scan(jobs: &BTreeMap<u64, Listed>, query: &Query<'_>) -> Vec<JobId> {
        let matching = jobs.values().filter(|job| {
            job.member_of == query.array
                && (query.array.is_some() || query.owner.is_none_or(|it| *it == *job.owner))
                && query.state.is_none_or(|it| it == job.state)
                && query.name.is_none_or(|it| job.name.to_lowercase().contains(&it.to_lowercase()))
                && query.application.is_none_or(|it| {
                    uses(&job.applications, it) || uses(&job.other_applications, it)
                })
                && query.numbers.contains(&job.id.number())
        });
        let ids = matching.map(|job| job.id);
        match query.order {
            Order::Oldest => ids.take(query.most).collect(),
            Order::Newest => ids.rev().take(query.most).collect(),
        }
    }

    #[test]
    fn the_index_finds_what_a_scan_does_while_jobs_come_change_and_go() {
        let (index, mut jobs, random) = (Index::default(), BTreeMap::new(), &mut Rng::with_seed(1));
        let mut found = 0;
        for step in 0..5 * NUMBERS {
            // Jobs come in order, change anywhere, change within one block, and go.
            let number = match step / NUMBERS {
                0 => step,
                2 => random.u64(..40),
                _ => random.u64(..NUMBERS),
            };
            let job = job(random, number);
            if step / NUMBERS >= 3 && random.u8(..10) > 0 {
                index.remove(&job);
                jobs.remove(&number);
            } else {
                index.put(&job);
                jobs.insert(number, job);
            }
            if step % 40 == 0 {
                let name = text(random, 5);
                let query = Query {
                    array: (random.u8(..4) == 0).then_some(JobId(1)),
                    owner: [None, None, Some("al"), Some("bo"), Some("cy")][random.usize(..5)],
                    state: STATES.get(random.usize(..8)).copied(),
                    name: [None, Some("am"), Some(&*name), Some(&*name)][random.usize(..4)],
                    application: ["app", "app/3", "lib/1"].get(random.usize(..8)).copied(),
                    numbers: random.u64(..NUMBERS / 2)..random.u64(..2 * NUMBERS),
                    order: if random.bool() { Order::Oldest } else { Order::Newest },
                    most: random.usize(1..600),
                };
                let expected = scan(&jobs, &query);
                assert_eq!(index.find(&query), expected, "step {step}");
                found += expected.len();
            }
        }
        assert!(found > 10_000, "{found}");
        jobs.values().for_each(|job| index.remove(job));
        assert!(index.lock().is_empty());
    }
}
