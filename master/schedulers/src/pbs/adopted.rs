//! What PBS says of jobs that their owners submitted, and that we adopt.

use topcluster_model::{JobRole, OwnerQuery, Per, RunningJob, SchedulerJob};

use super::jobs::{self, is_job_id};
use super::records::{self, Record};
use crate::commands::Client;
use crate::error::Result;

pub(super) async fn describe(client: &Client, id: &str) -> Result<Option<RunningJob>> {
    if !is_job_id(id) {
        return Ok(None);
    }
    Ok(jobs::stat(client, &[id.into()], false).await?.first().and_then(read))
}

/// Adopted jobs have no mark, so they are asked for by their ids.
pub(super) async fn poll(
    client: &Client,
    queries: &[OwnerQuery],
    with_history: bool,
) -> Result<Vec<SchedulerJob>> {
    let all = queries.iter().flat_map(|query| &query.placeholders);
    let adopted = Vec::from_iter(all.filter(|(attempt, _)| attempt.job.is_adopted()));
    let ids = Vec::from_iter(adopted.iter().map(|(_, id)| id.clone()));
    let found = jobs::stat(client, &ids, with_history).await?;
    let read = |job: &Record| {
        let (attempt, _) = adopted.iter().find(|(_, id)| *id == job.name)?;
        let read = jobs::read_as(job, JobRole::Placeholder, *attempt)?;
        // A job that waits again has been requeued, although it has not yet run once more.
        Some(SchedulerJob { restarts: restarts(job) + u32::from(jobs::is_waiting(job)), ..read })
    };
    Ok(found.iter().filter_map(read).collect())
}

fn restarts(job: &Record) -> u32 {
    job.get("run_count").parse().unwrap_or(1_u32).saturating_sub(1)
}

fn read(job: &Record) -> Option<RunningJob> {
    // A chunk is `HOST/INDEX[*CORES]` in one list, and `(VNODE:RESOURCES[+...])` in the other.
    let chunks = job.get("exec_host").split('+').zip(job.get("exec_vnode").split(")+("));
    let mut hosts: Vec<(String, u32, u64)> = Vec::new();
    for (host, vnodes) in chunks {
        let (name, _) = host.split_once('/')?;
        let (cores, bytes) = (total(vnodes, "ncpus") as u32, total(vnodes, "mem"));
        match hosts.iter_mut().find(|(known, ..)| known == name) {
            Some(known) => (known.1, known.2) = (known.1 + cores, known.2 + bytes),
            None => hosts.push((name.into(), cores, bytes)),
        }
    }
    let per_core = hosts.iter().map(|(_, cores, bytes)| (bytes >> 20) / u64::from(*cores).max(1));
    let memory_mib = per_core.min().filter(|mib| *mib > 0).map(|mib| (mib, Per::Cores(1)));
    job.is("job_state", "R").then_some(RunningJob {
        id: job.name.clone(),
        owner: Some(job.get("euser").into())
            .filter(|it: &String| !it.is_empty())
            .or(jobs::owner(job))?,
        name: job.get("Job_Name").into(),
        project: job.attributes.get("Account_Name").cloned(),
        queue: job.get("queue").into(),
        submitted: None,
        restarts: restarts(job),
        hosts: hosts.into_iter().map(|(name, cores, _)| (name, cores.max(1))).collect(),
        excluded: Vec::new(),
        memory_mib,
        time_limit: records::duration(job.get("Resource_List.walltime")),
        has_devices: total(job.get("exec_vnode"), "ngpus") > 0,
    })
}

fn total(vnodes: &str, resource: &str) -> u64 {
    let pairs = vnodes.split(['(', ')', '+', ':']).filter_map(|pair| pair.split_once('='));
    let amounts =
        pairs.filter(|(name, _)| *name == resource).filter_map(|it| records::amount(it.1));
    amounts.map(i64::unsigned_abs).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chunks_on_one_host_add_up() {
        let text =
            "Job Id: 8[2].head\n    Job_Owner = ann@head\n    job_state = R\n    run_count = 2
    exec_host = a/0*2+b/0+a/1\n    exec_vnode = (a[0]:ncpus=1:mem=1gb+a[1]:ncpus=1:mem=1gb)\
            +(b:ncpus=1:mem=524288kb)+(a[0]:ncpus=1:mem=1gb)\n";
        let job = read(&records::parse(text, "Job Id: ")[0]).unwrap();
        assert_eq!(job.hosts, [("a".into(), 3), ("b".into(), 1)]);
        assert_eq!((&*job.owner, job.restarts), ("ann", 1));
        assert_eq!(job.memory_mib, Some((512, Per::Cores(1))));
        assert_eq!(read(&records::parse(&text.replace("= R", "= E"), "Job Id: ")[0]), None);
    }
}
