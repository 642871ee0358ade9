//! `sbatch --dependency` and `qsub -W depend`, which are written much alike.

use serde::{Deserialize, Serialize};
use topcluster_model::Condition;

/// A job's dependencies. Submission decides whether their ids are ours or the scheduler's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub terms: Vec<Term>,
    /// Whether one of the terms is enough.
    pub any: bool,
    /// Whether the job also waits for its owner's earlier jobs of the same name.
    pub singleton: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    /// This is absent if only the scheduler can evaluate the term.
    pub condition: Option<Condition>,
    pub numbering: Option<Numbering>,
    pub id: u64,
    /// This is present if the term names one member of an array.
    pub index: Option<u64>,
    /// The term as the scheduler takes it, such as `afterok:12_3`.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Numbering {
    TopCluster,
    Scheduler,
}

impl Order {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let any = text.contains('?');
        let mut order = Self { any, ..Self::default() };
        for part in text.split(if any { '?' } else { ',' }).filter(|part| !part.is_empty()) {
            let (kind, jobs) = part.split_once(':').unwrap_or(("afterany", part));
            if part.eq_ignore_ascii_case("singleton") {
                order.singleton = true;
            } else if text != "0" {
                let terms = jobs.split(':').map(|job| Term::parse(&kind.to_lowercase(), job));
                order.terms.extend(terms.collect::<Option<Vec<_>>>()?);
            }
        }
        Some(order)
    }
}

impl Term {
    /// The id as the scheduler prints it, which for PBS has the server's name.
    pub fn scheduler_id(&self) -> String {
        let server = self.text.split('+').next().and_then(|named| named.split_once('.'));
        server.map_or(self.id.to_string(), |(_, server)| format!("{}.{server}", self.id))
    }

    fn parse(kind: &str, job: &str) -> Option<Self> {
        let condition = match kind {
            "after" => Some(Condition::Started),
            "afterany" => Some(Condition::Ended),
            "afterok" => Some(Condition::Completed),
            "afternotok" => Some(Condition::Failed),
            "aftercorr" => Some(Condition::Corresponds),
            "afterburstbuffer" => None,
            _ => return None,
        };
        let (numbering, job) = match job.split_once('=') {
            Some(("topcluster", job)) => (Some(Numbering::TopCluster), job),
            Some(("scheduler", job)) => (Some(Numbering::Scheduler), job),
            _ => (None, job),
        };
        let (named, delay) = job.split_once('+').unwrap_or((job, "0"));
        let is_delayed = delay.parse::<u32>().ok()? > 0;
        // Only PBS's own ids have a server's name.
        let (named, numbering) = match named.split_once('.') {
            Some((named, _)) => (named, Some(Numbering::Scheduler)),
            None => (named, numbering),
        };
        let (id, index) = named.split_once(['_', '[']).unwrap_or((named, ""));
        let index = match index.trim_end_matches(']') {
            "" | "*" => None,
            index => Some(index.parse().ok()?),
        };
        let condition = condition.filter(|_| !is_delayed);
        let (id, text) = (id.parse().ok()?, format!("{kind}:{job}"));
        Some(Self { condition, numbering, id, index, text })
    }
}
