//! The indices of a job array, such as `1-9:2,20%4`.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::{Cause, ReadError, Result};
use crate::limits::MAX_ARRAY_MEMBERS;

const EXPECTED: &str = "indices such as 1-100, 0-15:4 or 1,3,7, then perhaps %LIMIT";

/// The indices of an array, ascending and without duplicates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Array(Vec<Run>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Run {
    first: u64,
    step: u64,
    count: u64,
}

impl Run {
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.trim().parse::<u32>().ok().map(u64::from);
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, step) = (number(first)?, number(step)?);
        Some(Self { first, step, count: number(last)?.checked_sub(first)?.checked_div(step)? + 1 })
    }

    fn index(self, place: u64) -> u64 {
        self.first + place * self.step
    }

    fn last(self) -> u64 {
        self.index(self.count - 1)
    }
}

impl Array {
    /// Returns the array, and the limit on members that run at once.
    pub(crate) fn parse(line: u32, option: &str, text: &str) -> Result<(Self, Option<u32>)> {
        let bad = || ReadError::bad_option(line, option, text, EXPECTED);
        let (list, limit) = text.split_once('%').unwrap_or((text, "0"));
        let limit = limit.trim().parse::<u32>().map_err(|_| bad())?;
        let mut runs: Vec<_> =
            list.split(',').map(Run::parse).collect::<Option<_>>().ok_or_else(bad)?;
        if runs.iter().map(|run| run.count).sum::<u64>() > MAX_ARRAY_MEMBERS {
            let what = "the number of jobs".into();
            return Err(Cause::OverLimit { what, limit: MAX_ARRAY_MEMBERS }.on_line(line));
        }
        runs.sort_by_key(|run| run.first);
        if runs.windows(2).any(|pair| pair[0].last() >= pair[1].first) {
            runs = without_duplicates(&runs);
        }
        Ok((Self(runs), (limit > 0).then_some(limit)))
    }

    /// The members of a JSDL sweep have no indices of their own, and are counted from 1.
    pub fn counting(count: u64) -> Self {
        Self(vec![Run { first: 1, step: 1, count }])
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.iter().map(|run| run.count).sum()
    }

    /// The index of the member at `place`, which counts from 0.
    pub fn index_at(&self, mut place: u64) -> Option<u64> {
        self.0.iter().find_map(|run| {
            let found = (place < run.count).then(|| run.index(place));
            place = place.saturating_sub(run.count);
            found
        })
    }

    pub fn place_of(&self, index: u64) -> Option<u64> {
        let (before, rest) = self.0.split_at(self.0.partition_point(|run| run.last() < index));
        let run = rest.first()?;
        let offset = index.checked_sub(run.first).filter(|offset| offset % run.step == 0)?;
        Some(before.iter().map(|run| run.count).sum::<u64>() + offset / run.step)
    }

    /// The variables of the member at `place`, which is below the length.
    pub(crate) fn variables(&self, place: u64) -> [(&'static str, u64); 8] {
        let index = self.index_at(place).unwrap_or(0);
        [
            ("TOPCLUSTER_ARRAY_INDEX", index),
            ("PBS_ARRAY_INDEX", index),
            ("PBS_ARRAYID", index),
            ("SLURM_ARRAY_TASK_ID", index),
            ("SLURM_ARRAY_TASK_COUNT", self.len()),
            ("SLURM_ARRAY_TASK_MIN", self.0.first().map_or(0, |run| run.first)),
            ("SLURM_ARRAY_TASK_MAX", self.0.last().map_or(0, |run| run.last())),
            ("SLURM_ARRAY_TASK_STEP", if let [run] = self.0[..] { run.step } else { 1 }),
        ]
    }
}

/// As in Slurm, an index that is listed twice runs once.
fn without_duplicates(runs: &[Run]) -> Vec<Run> {
    let all = runs.iter().flat_map(|run| (0..run.count).map(|place| run.index(place)));
    let indices = all.sorted().dedup().collect_vec();
    let consecutive = indices.chunk_by(|a, b| a + 1 == *b);
    consecutive.map(|run| Run { first: run[0], step: 1, count: run.len() as u64 }).collect()
}
