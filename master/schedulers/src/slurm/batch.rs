//! The options and scripts of our batch jobs.

use std::time::Duration;

use topcluster_model::setup::OwnShape;
use topcluster_model::{JobRole, Per, SchedulerJobId, Shape};
use topcluster_protocol::allocation::{DIED_OF_SIGNAL, RELAYED_SIGNALS, apart_option, relay_of};
use topcluster_protocol::guest::AGENT_PATH;

use super::hostlist;
use super::inventory::GUEST_FEATURE;
use super::rules::Rules;
use crate::batch::{keeper, mark, preamble};
use crate::commands::Call;
use crate::error::{Result, refused, unanswered};
use crate::owner::{JOB_PATH, Owner};
use crate::scheduler::{EndMail, InnerRequest, PlaceholderRequest};

/// Slurm's accounting keeps 255 bytes.
const NAME_BYTES: usize = 200;
/// This is near the most that Slurm takes, and outweighs any priority that a site gives.
const BACKGROUND_NICE: u32 = 2_000_000_000;

pub(super) async fn submit(
    sbatch: Call<'_>,
    options: &[String],
    script: &str,
) -> Result<SchedulerJobId> {
    let output = sbatch.args(options).input(script).run().await?;
    // `ID` or `ID;CLUSTER`, perhaps after a greeting from a site's wrapper.
    let id = output.lines().last().and_then(|line| line.split(';').next());
    id.filter(|id| is_job_id(id))
        .map(Into::into)
        .ok_or_else(|| unanswered(format!("sbatch printed no job id, but {output:?}")))
}

/// A task of an array is `7_2`, and a part of a heterogeneous job `7+1`.
pub(super) fn is_job_id(text: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    text.splitn(2, ['_', '+']).all(is_number)
}

/// Rounds up to minutes, which are Slurm's unit for a time limit.
pub(super) fn minutes(time: Duration) -> u64 {
    time.as_nanos().div_ceil(60_000_000_000).max(1) as u64
}

fn common_options(name: &str, partition: &str) -> Vec<String> {
    // sbatch's own environment is all but empty. Any other `--export` would start a login shell.
    let fixed = ["--parsable", "--export=ALL", "--propagate=NONE"];
    let files = ["--chdir=/", "--output=/dev/null", "--error=/dev/null"];
    let named = [format!("--job-name={}", job_name(name)), format!("--partition={partition}")];
    fixed.into_iter().chain(files).map(Into::into).chain(named).collect()
}

/// Slurm would store a line break, and print it in everyone's `squeue` and in its logs.
fn job_name(text: &str) -> String {
    let fitting = text.char_indices().take_while(|(at, c)| at + c.len_utf8() <= NAME_BYTES);
    let name: String = fitting.map(|(_, c)| if c.is_control() { ' ' } else { c }).collect();
    if name.trim().is_empty() { "topcluster".into() } else { name }
}

pub(super) fn placeholder_options(
    request: &PlaceholderRequest,
    site: &str,
    partition: &str,
) -> Vec<String> {
    // If two options conflict, sbatch takes the later one.
    let mut options =
        vec![format!("--comment={}", mark(site, JobRole::Placeholder, request.attempt))];
    options.extend(request.options.arguments.clone());
    options.extend(common_options(&request.name, partition));
    options.push(requeue_option(request.rerunnable));
    options.extend(request.options.export.iter().map(|export| format!("--export={export}")));
    options.extend(request.options.gpus_per_node.map(|gpus| format!("--gres=gpu:{gpus}")));
    match &request.options.own_shape {
        Some(OwnShape::Slurm(own)) => options.extend_from_slice(own),
        _ => options.extend(shape_options(request)),
    }
    let memory = if request.memory_per() == Per::Node { "--mem" } else { "--mem-per-cpu" };
    // To Slurm, no memory means all of it, and no time means no limit.
    options.extend(request.memory_mib.map(|mib| format!("{memory}={}M", mib.max(1))));
    options.extend(request.wall_time.map(|time| format!("--time={}", minutes(time))));
    options.extend(request.project.as_ref().map(|project| format!("--account={project}")));
    options.extend(request.exclusive.then(|| "--exclusive".into()));
    options.extend(request.background.then(|| format!("--nice={BACKGROUND_NICE}")));
    options
}

fn requeue_option(rerunnable: bool) -> String {
    if rerunnable { "--requeue" } else { "--no-requeue" }.into()
}

fn shape_options(request: &PlaceholderRequest) -> Vec<String> {
    let per_task = request.cores_per_task();
    let mut options = Vec::from_iter(
        request.options.cores_per_task.map(|cores| format!("--cpus-per-task={cores}")),
    );
    options.push(format!("--ntasks={}", request.shape.total_cores() / u64::from(per_task)));
    if let Shape::Nodes { nodes, cores_each } = request.shape {
        let tasks = cores_each / per_task;
        options.extend([format!("--nodes={nodes}"), format!("--ntasks-per-node={tasks}")]);
    }
    options
}

pub(super) fn placeholder_script(
    request: &PlaceholderRequest,
    owner: &Owner,
    path: &str,
    rules: &Rules,
) -> Result<String> {
    let quoted = |words: &[&str]| {
        shlex::try_join(words.iter().copied()).map_err(|error| refused(error.to_string()))
    };
    let apart = apart_option(Some(rules.release));
    let rules = quoted(&Vec::from_iter(rules.keeper_options.iter().map(String::as_str)))?;
    let tools = quoted(&[path])?;
    let relays = RELAYED_SIGNALS.map(|signal| format!("{signal}:{}", relay_of(signal))).join(" ");
    // Since a command comes first, sbatch looks for no `#SBATCH` line in what follows.
    let preamble = match request.options.export {
        None => preamble(owner, path)?,
        Some(_) => "#!/bin/sh\numask 022\n".into(),
    };
    let (job, number) = (request.attempt.job, request.attempt.number);
    let attempt = format!("{job}.$(({number} + ${{SLURM_RESTART_COUNT:-0}}))");
    let (keeper, rest) = (keeper(request, &attempt)?, include_str!("placeholder.sh"));
    let variables = format!("tools={tools} relays='{relays}' died={DIED_OF_SIGNAL} apart={apart}");
    Ok(format!("{preamble}{keeper}set -- \"$@\" {rules}\n{variables}\n{rest}"))
}

pub(super) fn mail_options(mail: &EndMail, partition: &str) -> Vec<String> {
    let mut options = [mail.arguments.clone(), common_options(&mail.name, partition)].concat();
    options.extend(["--mail-type=END,FAIL", "--time=1"].map(Into::into));
    options.extend(mail.project.as_ref().map(|project| format!("--account={project}")));
    options
}

pub(super) fn inner_options(job: &InnerRequest, site: &str, partition: &str) -> Vec<String> {
    let mut options = common_options(&job.name, partition);
    let names = job.nodes.iter().map(|node| node.name.as_str());
    options.extend([
        format!("--comment={}", mark(site, JobRole::Inner, job.attempt)),
        requeue_option(job.rerunnable),
        format!("--nodelist={}", hostlist::compress(names)),
        format!("--nodes={}", job.nodes.len()),
        format!("--ntasks={}", job.nodes.iter().map(|node| u64::from(node.cores)).sum::<u64>()),
        "--exclusive".into(),
        "--mem=0".into(),
    ]);
    // Slurm would run the script on its own first node. Each guest has its name as a feature,
    // which `--batch` takes only if the constraint mentions it.
    if let [first, _, ..] = &job.nodes[..] {
        options.push(format!("--constraint={GUEST_FEATURE}|{}", first.name));
        options.push(format!("--batch={}", first.name));
    }
    options
}

pub(super) fn inner_script(owner: &Owner) -> Result<String> {
    // The guest's configuration is in the default place, wherever the site keeps its own.
    let preamble = preamble(owner, JOB_PATH)?;
    Ok(format!("{preamble}export SLURM_CONF=/etc/slurm/slurm.conf\nexec {AGENT_PATH} runner\n"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::scheduler::KeeperCommand;

    fn request(shape: Shape) -> PlaceholderRequest {
        let program = vec!["echo".into(), "it's $HOME".into()];
        PlaceholderRequest {
            attempt: "7.1".parse().unwrap(),
            owner: "root".into(),
            name: "job".into(),
            project: None,
            queue: None,
            shape,
            memory_mib: Some(0),
            wall_time: Some(Duration::from_secs(61)),
            exclusive: false,
            rerunnable: true,
            options: Default::default(),
            hosts: topcluster_model::HostChoice { allowed: vec![], preferred: None },
            urgent: false,
            background: false,
            keeper: KeeperCommand { program, socket: "/s".into(), token: "t".into() },
        }
    }

    #[test]
    fn time_is_rounded_up_and_memory_follows_the_shape() {
        let options = |shape| placeholder_options(&request(shape), "north", "batch").join(" ");
        assert!(options(Shape::Cores(6)).ends_with("--ntasks=6 --mem-per-cpu=1M --time=2"));
        let nodes = options(Shape::Nodes { nodes: 2, cores_each: 3 });
        assert!(nodes.ends_with("--ntasks=6 --nodes=2 --ntasks-per-node=3 --mem=1M --time=2"));
    }

    #[test]
    fn a_jobs_own_options_come_first_and_its_tasks_share_the_cores() {
        let mut request = request(Shape::Nodes { nodes: 2, cores_each: 6 });
        request.options.arguments = vec!["--qos=long".into()];
        (request.options.gpus_per_node, request.options.cores_per_task) = (Some(4), Some(3));
        let options = placeholder_options(&request, "north", "batch").join(" ");
        assert!(options.contains("hold:7.1 --qos=long --parsable"), "{options}");
        let shape = "--gres=gpu:4 --cpus-per-task=3 --ntasks=4 --nodes=2 --ntasks-per-node=2";
        assert!(options.contains(shape), "{options}");
    }

    #[test]
    fn a_scripts_own_shape_and_unit_of_memory_are_not_restated() {
        let mut request = request(Shape::Nodes { nodes: 2, cores_each: 3 });
        let own = ["--nodes=2", "--ntasks=5"].map(Into::into);
        request.options.own_shape = Some(OwnShape::Slurm(own.into()));
        (request.options.memory_per, request.memory_mib) = (Some(Per::Cores(1)), Some(1024));
        let options = placeholder_options(&request, "north", "a,b").join(" ");
        let end = "--partition=a,b --requeue --nodes=2 --ntasks=5 --mem-per-cpu=1024M --time=2";
        assert!(options.ends_with(end), "{options}");
    }

    #[test]
    fn a_name_is_one_line_of_whole_characters() {
        assert_eq!(job_name("50% of\n$x\0"), "50% of $x ");
        assert_eq!(job_name(&"€".repeat(100)), "€".repeat(66));
        assert_eq!(job_name("\n"), "topcluster");
    }

    #[tokio::test]
    async fn each_keeper_is_told_the_cores_on_its_own_host() {
        let bin = tempfile::tempdir().unwrap();
        let four_tasks = "while [ $1 != /bin/sh ]; do shift; done; [ -z \"$SLURM_GPUS\" ] || exit
            for node in 0 1 2 3; do SLURM_NODEID=$node \"$@\"; done";
        for (name, text) in [("srun", four_tasks), ("scontrol", "seq -f n%g 4")] {
            let path = bin.path().join(name);
            std::fs::write(&path, format!("#!/bin/sh\n{text}")).unwrap();
            std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        let owner = Owner::look_up("root").await.unwrap();
        let path = format!("{}:{JOB_PATH}", bin.path().display());
        let rules = Rules { keeper_options: vec!["--a=b c".into()], ..Rules::default() };
        let script = placeholder_script(&request(Shape::Cores(17)), &owner, &path, &rules);

        let output = std::process::Command::new("/bin/sh")
            .args(["-c", &script.unwrap()])
            .envs([("SLURM_JOB_NUM_NODES", "4"), ("SLURM_JOB_CPUS_PER_NODE", "2,6(x2),3")])
            .envs([("SLURMD_NODENAME", "n2"), ("SLURM_GPUS", "2")])
            .output()
            .unwrap();
        let mut lines: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().collect();
        lines.sort_unstable();
        let start = "it's $HOME keep --socket /s --attempt 7.1 --a=b c --hosts 4";
        let expected = [(0, 6), (1, 2), (2, 6), (3, 3)]
            .map(|(position, cores)| format!("{start} --position {position} --cores {cores}"));
        assert_eq!(lines, expected);
    }
}
