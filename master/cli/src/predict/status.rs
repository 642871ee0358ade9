//! A sized job's line in `status`.

use topcluster_server::views::{JobState, JobStatus};

pub(crate) fn beside_actual(job: &JobStatus) -> Option<String> {
    let (prediction, run) = (job.prediction?, job.seconds.run);
    let (predicted, plural) =
        (prediction.seconds, if prediction.processes == 1 { "" } else { "s" });
    let mut line =
        format!("  predicted  run {predicted:.2} with {} rank{plural}", prediction.processes);
    line.extend(prediction.deadline.map(|deadline| format!(", deadline {deadline}")));
    if job.state == JobState::Completed && predicted > 0.0 {
        line += &format!("; actual {run:.2} ({:+.0}%)", (run / predicted - 1.0) * 100.0);
    }
    line.extend(prediction.overrun.then_some("; OVERRUN"));
    line.extend(
        prediction.deadline.filter(|deadline| run > *deadline).map(|_| "; past its deadline"),
    );
    Some(line)
}
