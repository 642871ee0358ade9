//! The options and scripts of our batch jobs.

use itertools::Itertools;
use topcluster_model::{AttemptId, JobRole, SchedulerJobId};
use topcluster_protocol::guest::AGENT_PATH;
use topcluster_protocol::node::TOKEN_VARIABLE;

use super::chunks::{Chunks, select_of};
use super::enrolment::GUEST_PREFIX;
use super::jobs::{self, MARK_VARIABLE};
use crate::batch::{keeper, mark, preamble};
use crate::commands::Client;
use crate::error::{Result, unanswered};
use crate::owner::{JOB_PATH, Owner};
use crate::scheduler::{InnerRequest, PlaceholderRequest};

/// Without the host, a MoM would copy to the submitting host's `/dev/null`, and retry for minutes.
const NOWHERE: &str = "localhost:/dev/null";
/// PBS accepts up to 230 characters.
const NAME_LENGTH: usize = 200;
/// The placeholder bounds the inner job, which must not get the server's default time.
pub(super) const INNER_WALL_TIME: &str = "8760:00:00";

/// `options` are pairs of a letter and its value, and override the job's own `arguments`.
pub(super) async fn submit(
    client: &Client,
    owner: &Owner,
    arguments: &[String],
    options: &[(&str, String)],
    script: &str,
) -> Result<SchedulerJobId> {
    // Without `-f`, a background process submits the job, perhaps after we have given up.
    let qsub = client.call_as(Some(owner), "qsub").args(["-f"]).args(arguments);
    let words = options.iter().flat_map(|(option, value)| [*option, value]);
    let output = qsub.args(words).input(script).run().await?;
    let id = output.lines().last().filter(|id| jobs::is_job_id(id)).map(Into::into);
    id.ok_or_else(|| unanswered(format!("qsub printed no job id, but {output:?}")))
}

type Options = Vec<(&'static str, String)>;

fn common_options(name: &str, site: &str, role: JobRole, attempt: AttemptId) -> Options {
    // No directives in the script, no rerun, no mail, and no output to deliver.
    let fixed = [("-C", ""), ("-r", "n"), ("-m", "n"), ("-o", NOWHERE), ("-e", NOWHERE)];
    let mut options: Options = fixed.map(|(option, value)| (option, value.into())).into();
    options.extend([
        ("-S", "/bin/sh".into()),
        ("-N", job_name(name)),
        ("-v", format!("{MARK_VARIABLE}={}", mark(site, role, attempt))),
        ("-l", format!("software={}", jobs::software(site))),
    ]);
    options
}

fn job_name(text: &str) -> String {
    let text = text.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-.+".contains(c) { c } else { '_' };
    let name: String = text.chars().take(NAME_LENGTH).map(plain).collect();
    if name.is_empty() { "topcluster".into() } else { name }
}

pub(super) fn placeholder_options(
    request: &PlaceholderRequest,
    site: &str,
    queue: &str,
    chunks: &Chunks,
) -> Options {
    let mut options = common_options(&request.name, site, JobRole::Placeholder, request.attempt);
    // A script gets the mail that it asks for, or that the server would send it.
    let own = &request.options;
    if own.own_shape.is_some() || own.arguments.iter().any(|word| word == "-m") {
        options.retain(|(option, _)| *option != "-m");
    }
    options.push(("-q", queue.into()));
    options.extend((!chunks.place.is_empty()).then(|| ("-l", format!("place={}", chunks.place))));
    let seconds = request.wall_time.map(|time| time.as_millis().div_ceil(1000).max(1));
    options.extend(seconds.map(|seconds| ("-l", format!("walltime={seconds}"))));
    options.extend(request.project.clone().map(|project| ("-A", project)));
    options.extend(request.background.then(|| ("-p", "-1024".into())));
    options
}

pub(super) fn placeholder_script(
    request: &PlaceholderRequest,
    owner: &Owner,
    path: &str,
) -> Result<String> {
    let select = select_of(request);
    // This is an expression for awk, which multiplies by the cores before it divides.
    let per_task = match (select.cores, select.processes.unwrap_or(1).max(1)) {
        (cores, tasks) if cores.is_multiple_of(tasks) => (cores / tasks).to_string(),
        (cores, tasks) => format!("{cores} / {tasks}"),
    };
    let placeholder = include_str!("placeholder.sh")
        .replace("@TOKEN@", TOKEN_VARIABLE)
        .replace("@PER_TASK@", &per_task);
    Ok(preamble(owner, path)? + &keeper(request, &request.attempt.to_string())? + &placeholder)
}

pub(super) fn inner_options(job: &InnerRequest, site: &str, queue: &str) -> Options {
    let mut options = common_options(&job.name, site, JobRole::Inner, job.attempt);
    // A guest's `host` is its address, so it is asked for as a vnode.
    let mut chunks = job.nodes.iter().map(|node| {
        format!("1:vnode={}:ncpus={cores}:mpiprocs={cores}", node.name, cores = node.cores)
    });
    options.extend([
        ("-q", queue.into()),
        ("-l", format!("select={}", chunks.join("+"))),
        ("-l", "place=scatter:excl".into()),
        ("-l", format!("walltime={INNER_WALL_TIME}")),
    ]);
    options
}

pub(super) fn inner_script(owner: &Owner) -> Result<String> {
    let preamble = preamble(owner, &format!("{GUEST_PREFIX}/bin:{JOB_PATH}"))?;
    Ok(format!("{preamble}exec {AGENT_PATH} runner\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_only_what_pbs_takes() {
        assert_eq!(job_name("--50% of é/1.2+"), "50__of___1.2+");
        assert_eq!(job_name(&"x".repeat(300)).len(), NAME_LENGTH);
        assert_eq!(job_name("€"), "topcluster");
    }
}
