//! Adding up the runs of jobs into the rows of a usage report.

use std::collections::BTreeMap;

use topcluster_api::{Usage, UsageKey};
use topcluster_engine::Time;

use crate::archive::EarlierRun;

/// A value for each of the report's keys, by which the rows are sorted.
type Key = Vec<Option<String>>;

pub(crate) struct Rows {
    by: Vec<UsageKey>,
    rows: BTreeMap<Key, Usage>,
}

impl Rows {
    pub(crate) fn by(keys: Vec<UsageKey>) -> Self {
        // A key that is repeated would only make every row larger.
        let mut by = Vec::new();
        for key in keys {
            if !by.contains(&key) {
                by.push(key);
            }
        }
        Self { by, rows: BTreeMap::new() }
    }

    fn key(&self, run: &EarlierRun, image: Option<&str>) -> Key {
        let value = |key: &UsageKey| match key {
            UsageKey::User => Some(run.owner.to_string()),
            UsageKey::Account => run.project.clone(),
            UsageKey::Image => image.map(Into::into),
            UsageKey::Application => {
                let mut labels = run.applications.clone();
                labels.sort();
                Some(labels.join(",")).filter(|it| !it.is_empty())
            }
        };
        self.by.iter().map(value).collect()
    }

    pub(crate) fn count(&mut self, run: &EarlierRun) {
        let EarlierRun { nodes, marks, earlier, .. } = run;
        let hours_until = |end: Option<Time>| {
            marks.bound.zip(end).map_or(0.0, |(bound, end)| (end - bound).as_secs_f64() / 3600.0)
        };
        // The rows that the job has a part in, and whether it has a VM in each.
        let mut parts = BTreeMap::<Key, bool>::new();
        if let Some(earlier) = earlier {
            let key = self.key(run, run.image.as_deref());
            let usage = self.rows.entry(key.clone()).or_default();
            usage.virtual_core_hours += earlier.core_hours;
            usage.preparation_core_hours += earlier.preparation_core_hours;
            parts.insert(key, true);
        }
        for node in nodes {
            let image = node.image.as_deref().map(|image| run.image.as_deref().unwrap_or(image));
            let (key, cores) = (self.key(run, image), f64::from(node.cores));
            let usage = self.rows.entry(key.clone()).or_default();
            *parts.entry(key).or_default() |= image.is_some();
            *match image {
                Some(_) => &mut usage.virtual_core_hours,
                None => &mut usage.physical_core_hours,
            } += cores * hours_until(marks.stopped);
            usage.preparation_core_hours += cores * hours_until(marks.started.or(marks.stopped));
            // A member that took over another's VM obtained none.
            if image.is_some() && marks.obtained > marks.bound {
                usage.vms += 1;
                usage.pooled_vms += u64::from(node.has_pooled_vm());
            }
            let saved = node.millis_saved.unwrap_or(0) as f64 / 1000.0;
            usage.saved_seconds += saved;
            usage.saved_core_hours += cores * saved / 3600.0;
        }
        for (key, has_vm) in parts {
            let usage = self.rows.entry(key).or_default();
            usage.jobs += 1;
            usage.virtual_jobs += u64::from(has_vm);
        }
    }

    pub(crate) fn finish(self) -> Vec<Usage> {
        let row = |(values, mut usage): (Key, Usage)| {
            for (key, value) in self.by.iter().zip(values) {
                *match key {
                    UsageKey::User => &mut usage.user,
                    UsageKey::Account => &mut usage.project,
                    UsageKey::Image => &mut usage.image,
                    UsageKey::Application => &mut usage.application,
                } = value;
            }
            Usage { core_hours: usage.physical_core_hours + usage.virtual_core_hours, ..usage }
        };
        self.rows.into_iter().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HOUR: u64 = 3_600_000_000;

    fn node(image: Option<&str>, obtained: Option<&str>, saved: Option<i64>) -> Value {
        json!({
            "host": 0, "cores": 2, "placement": "host_qualifies", "image": image, "installed": [],
            "obtained": obtained, "millis_saved": saved, "step": "idle", "since": 0, "reboots": 0,
        })
    }

    /// Each run lasts an hour, of which the first half is preparation.
    fn report(by: &[UsageKey]) -> Vec<Usage> {
        let marks = json!({"bound": 0, "obtained": 1, "started": HOUR / 2, "stopped": HOUR});
        let mixed = [node(None, None, None), node(Some("rocky-9"), Some("saved"), Some(900_000))];
        let own = [node(Some("debian-13"), Some("cold"), None)];
        let runs = [
            json!({"owner": "al", "project": "fluid", "nodes": mixed, "applications": ["b/1", "a/1"]}),
            json!({"owner": "bo", "nodes": own, "image": "docker://x"}),
            json!({"owner": "bo", "nodes": [node(None, None, None)], "applications": ["a/1", "b/1"]}),
        ];
        let mut rows = Rows::by(by.into());
        for mut run in runs {
            (run["ended"], run["marks"]) = (HOUR.into(), marks.clone());
            rows.count(&serde_json::from_value(run).unwrap());
        }
        rows.finish()
    }

    #[test]
    fn a_mixed_job_counts_once_for_its_owner_and_once_under_each_image() {
        let al = Usage {
            user: Some("al".into()),
            project: Some("fluid".into()),
            jobs: 1,
            core_hours: 4.0,
            virtual_core_hours: 2.0,
            preparation_core_hours: 2.0,
            physical_core_hours: 2.0,
            virtual_jobs: 1,
            vms: 1,
            pooled_vms: 1,
            saved_seconds: 900.0,
            saved_core_hours: 0.5,
            ..Usage::default()
        };
        assert_eq!(report(&UsageKey::USUAL)[0], al);
        let rows = report(&[UsageKey::Image]);
        let rows =
            rows.iter().map(|it| (it.image.as_deref(), it.jobs, it.virtual_jobs, it.core_hours));
        let expected =
            [(None, 2, 0, 4.0), (Some("docker://x"), 1, 1, 2.0), (Some("rocky-9"), 1, 1, 2.0)];
        assert_eq!(Vec::from_iter(rows), expected);
    }

    #[test]
    fn jobs_with_the_same_applications_share_a_row_in_whatever_order_they_name_them() {
        let rows = report(&[UsageKey::Application]);
        let rows = rows.iter().map(|it| (it.application.as_deref(), it.user.is_none(), it.jobs));
        assert_eq!(Vec::from_iter(rows), [(None, true, 1), (Some("a/1,b/1"), true, 2)]);
    }
}
