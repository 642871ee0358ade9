//! A placeholder's `select`: equal chunks, and the hosts on which they can be put.

use std::collections::BTreeMap;

use topcluster_model::setup::{OwnShape, Select};
use topcluster_model::{Per, Shape};

use super::inventory::Host;
use super::records::{self, Record};
use crate::scheduler::PlaceholderRequest;

/// A chunk lists these resources, but does not consume them on its host.
const NOT_CONSUMED: [&str; 2] = ["mpiprocs", "ompthreads"];
/// The resources that mean the same at every site.
const STANDARD: [&str; 3] = ["ncpus", "mem", "ngpus"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Chunks {
    count: u32,
    /// The resources of each chunk, except those that say where it runs.
    resources: Vec<(String, String)>,
    /// Such as `scatter:exclhost`. Empty for the server's default.
    pub(super) place: String,
}

/// How many chunks go on which host.
pub(super) type Layout = BTreeMap<String, u32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum When {
    Now,
    Ever,
}

/// The script's own `select`, or else one that expresses the job's shape.
pub(super) fn select_of(request: &PlaceholderRequest) -> Select {
    if let Some(OwnShape::Pbs(select)) = &request.options.own_shape {
        return select.clone();
    }
    let per_task = request.cores_per_task();
    let (count, cores, arrangement) = match request.shape {
        Shape::Nodes { nodes, cores_each } => (nodes, cores_each, "scatter"),
        // GPUs are counted by chunk, so a host must be one.
        Shape::Cores(cores) if request.options.gpus_per_node.is_some() => (1, cores, "scatter"),
        Shape::Cores(cores) => (cores / per_task, per_task, "free"),
    };
    Select {
        count,
        cores,
        // With `mpiprocs`, the node file has a line for each task.
        processes: Some(cores / per_task),
        threads: (per_task > 1).then_some(per_task),
        site_resources: Vec::new(),
        place: format!("{arrangement}{}", if request.exclusive { ":exclhost" } else { "" }),
    }
}

impl Chunks {
    pub(super) fn of_request(request: &PlaceholderRequest) -> Self {
        let Select { count, cores, processes, threads, site_resources, place } = select_of(request);
        let memory_mib = request.memory_mib.map(|mib| match request.memory_per() {
            Per::Node => mib,
            Per::Cores(each) => mib.saturating_mul(cores.div_ceil(each.max(1)).into()),
        });
        let number = |name: &str, count: Option<u32>| Some((name.into(), count?.to_string()));
        let standard = [
            number("ncpus", Some(cores)),
            number("mpiprocs", processes),
            number("ompthreads", threads),
            memory_mib.map(|mib| ("mem".into(), format!("{}mb", mib.max(1)))),
            number("ngpus", request.options.gpus_per_node),
        ];
        let resources = standard.into_iter().flatten().chain(site_resources).collect();
        Self { count, resources, place }
    }

    /// Reads a job's chunks and named hosts. Returns `None` if a hook has made the chunks unequal.
    pub(super) fn of_job(job: &Record, host_set: Option<&str>) -> Option<(Self, Layout)> {
        let (mut count, mut common, mut layout) = (0u32, None, Layout::new());
        for chunk in job.get("Resource_List.select").split('+') {
            let copies = chunk.split(':').next()?.parse().unwrap_or(1);
            count = count.checked_add(copies)?;
            let mut resources = Vec::new();
            for (name, value) in chunk.split(':').filter_map(|pair| pair.split_once('=')) {
                if name == "host" {
                    *layout.entry(value.into()).or_default() += copies;
                } else if Some(name) != host_set {
                    resources.push((name.to_owned(), value.to_owned()));
                }
            }
            if *common.get_or_insert_with(|| resources.clone()) != resources {
                return None;
            }
        }
        let place = job.get("Resource_List.place").into();
        Some((Self { count, resources: common?, place }, layout))
    }

    fn is_placed(&self, way: &str) -> bool {
        self.place.split(':').any(|part| part == way)
    }

    fn is_exclusive(&self) -> bool {
        self.is_placed("excl") || self.is_placed("exclhost")
    }

    /// Drops the site's own resources, to which its hooks and scheduler may give any meaning.
    pub(super) fn standard(&self) -> Self {
        let mut chunks = self.clone();
        chunks.resources.retain(|(name, _)| STANDARD.contains(&&**name));
        chunks
    }

    /// A `select` that leaves the hosts to PBS, among those with the `label`.
    pub(super) fn select(&self, label: Option<(&str, &str)>) -> String {
        self.some(self.count, label)
    }

    pub(super) fn select_on(&self, layout: &Layout) -> String {
        let chunks = layout.iter().map(|(host, count)| self.some(*count, Some(("host", host))));
        chunks.collect::<Vec<_>>().join("+")
    }

    fn some(&self, count: u32, label: Option<(&str, &str)>) -> String {
        let resources = self.resources.iter().map(|(name, value)| (&**name, &**value)).chain(label);
        resources.fold(count.to_string(), |text, (name, value)| format!("{text}:{name}={value}"))
    }

    /// Fills the hosts in the order given.
    pub(super) fn lay_out<'a>(
        &self,
        hosts: impl Iterator<Item = &'a Host>,
        when: When,
    ) -> Option<Layout> {
        let (mut left, mut layout) = (self.count, Layout::new());
        for host in hosts {
            let taken = self.room(host, when).min(left);
            layout.extend((taken > 0).then(|| (host.name.clone(), taken)));
            left -= taken;
            if left == 0 {
                return Some(layout);
            }
        }
        None
    }

    pub(super) fn room(&self, host: &Host, when: When) -> u32 {
        if when == When::Now && self.is_exclusive() && host.free != host.total {
            return 0;
        }
        let amounts = if when == When::Now { &host.free } else { &host.total };
        let most = match () {
            () if self.is_placed("scatter") => 1,
            () if self.is_placed("vscatter") => self.count.min(host.vnodes.len() as u32),
            () => self.count,
        };
        let fitting = self.consumed().map(|(name, each)| amounts.get(name).unwrap_or(&0) / each);
        let mut labels = self.resources.iter().filter(|(_, it)| records::amount(it).is_none());
        let is_there = |(name, value): &(String, String)| match &*value.to_lowercase() {
            "false" | "f" | "n" => true,
            "true" | "t" | "y" if host.labels.contains(&(name.clone(), "True".into())) => true,
            _ => host.labels.contains(&(name.clone(), value.clone())),
        };
        if !labels.all(is_there) {
            return 0;
        }
        let room = fitting.fold(most.into(), i64::min).try_into().unwrap_or(0);
        if self.is_placed("pack") && room < self.count { 0 } else { room }
    }

    /// Counts the chunks as running, so that the next placeholder is put elsewhere.
    pub(super) fn book(&self, layout: &Layout, hosts: &mut [Host]) {
        for host in hosts {
            let Some(count) = layout.get(&host.name) else { continue };
            for (name, each) in self.consumed() {
                let free = host.free.entry(name.into()).or_default();
                let taken =
                    if self.is_exclusive() { *free } else { each.saturating_mul((*count).into()) };
                *free = free.saturating_sub(taken);
            }
        }
    }

    fn consumed(&self) -> impl Iterator<Item = (&str, i64)> {
        let resources = self.resources.iter().filter(|(name, _)| !NOT_CONSUMED.contains(&&**name));
        let amounts =
            resources.filter_map(|(name, value)| Some((&**name, records::amount(value)?)));
        amounts.filter(|(_, each)| *each > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pbs::inventory::tests::inventory;

    fn read(select: &str, place: &str) -> Option<(Chunks, Layout)> {
        let text = format!("1\n Resource_List.select = {select}\n Resource_List.place = {place}");
        Chunks::of_job(&records::parse(&text, "")[0], Some("set"))
    }

    fn laid_out(select: &str, place: &str, when: When) -> Option<String> {
        let nodes = [
            "a ncpus=4 mem=4gb resources_assigned.ncpus=3",
            "b ncpus=4 mem=1gb ngpus=1 model=x big=True",
            "c ncpus=4 mem=4gb state=offline",
        ];
        let (chunks, _) = read(select, place).unwrap();
        Some(chunks.select_on(&chunks.lay_out(inventory("q", &nodes).hosts.iter(), when)?))
    }

    #[test]
    fn a_submitted_select_is_read_back_without_its_hosts() {
        let (chunks, layout) = read("2:ncpus=1:host=a+1:ncpus=1:host=b:set=x", "free").unwrap();
        assert_eq!(chunks.select(None), "3:ncpus=1");
        assert_eq!(layout, [("a".into(), 2), ("b".into(), 1)].into());
        assert_eq!(read("1:ncpus=1+1:ncpus=2", "free"), None);
    }

    #[test]
    fn packed_chunks_share_one_host() {
        assert_eq!(laid_out("3:ncpus=1", "pack", When::Now).unwrap(), "3:ncpus=1:host=b");
        assert_eq!(laid_out("5:ncpus=1", "pack", When::Ever), None);
    }

    #[test]
    fn chunks_go_where_every_resource_has_room() {
        let now = |select, place| laid_out(select, place, When::Now);
        assert_eq!(now("3:ncpus=1", "free").unwrap(), "1:ncpus=1:host=a+2:ncpus=1:host=b");
        assert_eq!(now("1:ncpus=1", "scatter:exclhost").unwrap(), "1:ncpus=1:host=b");
        assert_eq!(now("1:ngpus=1:model=x", "scatter").unwrap(), "1:ngpus=1:model=x:host=b");
        assert_eq!(now("1:ncpus=1:big=true", "free").unwrap(), "1:ncpus=1:big=true:host=b");
        assert_eq!(now("3:ncpus=1", "vscatter"), None);
        assert_eq!(now("1:ncpus=2:mem=2gb", "scatter"), None);
        assert_eq!(now("3:ncpus=1", "scatter"), None);
        assert!(laid_out("3:ncpus=4", "scatter", When::Ever).is_some());
        assert_eq!(laid_out("1:ngpus=2", "scatter", When::Ever), None);
    }
}
