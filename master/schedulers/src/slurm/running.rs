//! What Slurm says of a job that asks to be adopted.

use std::time::{Duration, UNIX_EPOCH};

use topcluster_model::{Per, RunningJob};

use super::batch::is_job_id;
use super::control::unless_too_late;
use super::inventory::parse_time;
use super::squeue::{self, Field};
use crate::commands::Client;
use crate::error::Result;

#[derive(Default)]
struct Row {
    raw_id: String,
    id: String,
    state: String,
    owner: String,
    name: String,
    account: String,
    partition: String,
    submitted: String,
    restarts: String,
    hosts: String,
    excluded: String,
    cpus: String,
    time_limit: String,
    /// For each node or for each CPU. squeue does not say which.
    least_memory: String,
    allocated: String,
    devices: [String; 4],
}

const FIELDS: [Field<Row>; 19] = [
    ("JobID", |row| &mut row.raw_id),
    ("JobArrayID", |row| &mut row.id),
    ("State", |row| &mut row.state),
    ("UserName", |row| &mut row.owner),
    ("Name", |row| &mut row.name),
    ("Account", |row| &mut row.account),
    ("Partition", |row| &mut row.partition),
    ("SubmitTime", |row| &mut row.submitted),
    ("RestartCnt", |row| &mut row.restarts),
    ("NodeList", |row| &mut row.hosts),
    ("ExcNodes", |row| &mut row.excluded),
    ("NumCPUs", |row| &mut row.cpus),
    ("TimeLimit", |row| &mut row.time_limit),
    ("MinMemory", |row| &mut row.least_memory),
    ("tres-alloc", |row| &mut row.allocated),
    ("tres-per-job", |row| &mut row.devices[0]),
    ("tres-per-node", |row| &mut row.devices[1]),
    ("tres-per-socket", |row| &mut row.devices[2]),
    ("tres-per-task", |row| &mut row.devices[3]),
];

pub(super) async fn describe(
    client: &Client,
    id: &str,
    claimed_cores: &[u32],
) -> Result<Option<RunningJob>> {
    if !is_job_id(id) {
        return Ok(None);
    }
    let options = [format!("--jobs={id}"), "--noconvert".into()];
    let rows = squeue::list(client, &options, &FIELDS, unless_too_late).await?;
    // An array's own id lists all of its tasks.
    let Some(row) = rows.into_iter().find(|row| row.raw_id == id && row.state == "RUNNING") else {
        return Ok(None);
    };
    let names = async |list: &str| match list.contains(['[', ',']) {
        true => client.call("scontrol").args(["show", "hostnames", list]).run().await,
        false => Ok(list.into()),
    };
    let (hosts, excluded) = (names(&row.hosts).await?, names(&row.excluded).await?);
    let excluded = excluded.lines().map(Into::into).collect();
    Ok(Some(RunningJob { excluded, ..read(row, &Vec::from_iter(hosts.lines()), claimed_cores) }))
}

fn read(row: Row, hosts: &[&str], claimed_cores: &[u32]) -> RunningJob {
    let (cpus, count) = (row.cpus.parse().unwrap_or(1_u64).max(1), hosts.len().max(1) as u64);
    // squeue has only the total, so the claim decides how that is spread.
    let adds_up = claimed_cores.len() == hosts.len()
        && claimed_cores.iter().map(|cores| u64::from(*cores)).sum::<u64>() == cpus;
    let cores = |index: usize| if adds_up { claimed_cores[index] } else { (cpus / count) as u32 };
    let all_memory = row.allocated.split(',').find_map(|it| mebibytes(it.strip_prefix("mem=")?));
    let memory_mib = all_memory.map(|all| match mebibytes(&row.least_memory) {
        Some(each) if each.saturating_mul(count) == all => (each, Per::Node),
        _ => (all / cpus, Per::Cores(1)),
    });
    RunningJob {
        project: Some(row.account).filter(|account| account != "(null)"),
        submitted: row
            .submitted
            .parse()
            .ok()
            .map(|it: u32| UNIX_EPOCH + Duration::from_secs(it.into())),
        restarts: row.restarts.parse().unwrap_or(0),
        hosts: hosts.iter().enumerate().map(|(index, it)| ((*it).into(), cores(index))).collect(),
        excluded: Vec::new(),
        memory_mib,
        time_limit: parse_time(&row.time_limit),
        has_devices: row.devices.iter().flat_map(|asked| asked.split(',')).any(is_gpu),
        id: row.id,
        owner: row.owner,
        name: row.name,
        queue: row.partition,
    }
}

/// Other generic resources, such as scratch space, are only counted. The forms are `gres:gpu:2`,
/// `gres/gpu:a100:2` and `gres/gpu=2`.
fn is_gpu(resource: &str) -> bool {
    let parts = Vec::from_iter(resource.split([':', '/', '=']));
    matches!(parts[..], ["gres", "gpu" | "mps" | "shard", ..]) && parts.last() != Some(&"0")
}

/// Slurm writes a size in the largest unit that divides it, or with decimals.
fn mebibytes(size: &str) -> Option<u64> {
    let number = size.trim_end_matches(char::is_alphabetic);
    let power = ["M", "G", "T", "P"].iter().position(|unit| *unit == &size[number.len()..])?;
    let mib = number.parse::<f64>().ok()? * 1024_f64.powi(power as i32);
    Some(mib as u64).filter(|mib| *mib > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(least_memory: &str, allocated: &str, claimed_cores: &[u32]) -> RunningJob {
        let [least_memory, allocated, cpus] = [least_memory, allocated, "5"].map(Into::into);
        read(Row { least_memory, allocated, cpus, ..Row::default() }, &["a", "b"], claimed_cores)
    }

    #[test]
    fn only_gpus_need_bare_metal() {
        assert_eq!(["gres:gpu", "gres/gpu:a100:2", "gres/shard=1"].map(is_gpu), [true; 3]);
        assert_eq!(["gres:lscratch:10", "gres:gpu:0", "cpu=2", "N/A"].map(is_gpu), [false; 4]);
    }

    #[test]
    fn a_claim_cannot_add_cores() {
        let cores = |claim| Vec::from_iter(job("", "", claim).hosts.iter().map(|host| host.1));
        assert_eq!(cores(&[4, 1]), [4, 1]);
        assert_eq!([cores(&[64, 64]), cores(&[5]), cores(&[])], [[2, 2]; 3]);
    }

    #[test]
    fn the_total_tells_what_memory_is_counted_by() {
        let memory = |least, all| job(least, all, &[]).memory_mib;
        assert_eq!(memory("1536M", "cpu=5,mem=3G,node=2"), Some((1536, Per::Node)));
        assert_eq!(memory("512M", "cpu=5,mem=2.50G,node=2"), Some((512, Per::Cores(1))));
        assert_eq!(memory("0", "cpu=5,mem=8000M"), Some((1600, Per::Cores(1))));
        assert_eq!(memory("0", "cpu=5,node=2"), None);
    }
}
