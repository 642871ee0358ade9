//! Whether TopCluster would help: the models on the same jobs, what each skips, and who gains.

use itertools::Itertools;

use crate::breakdown::RuleResult;
use crate::model::Model;
use crate::results::{ModelResult, Results};
use crate::scenario::Rule;
use crate::statistics::ratio;
use crate::summary::Summary;
use crate::tables::{MOST_ROWS, Table, counted, percent, time_span, with_spread};

/// Of a rule's names for one field.
const MOST_NAMES: usize = 3;

impl Results {
    /// All but the sweep's, with the comparison first.
    pub fn tables(&self) -> impl Iterator<Item = Table> {
        let (first, later) = match self.common_table() {
            Some(common) => (common, Some(self.model_table())),
            None => (self.model_table(), None),
        };
        let (margins, skips, rules) = (self.margin_table(), self.skip_table(), self.rule_table());
        [Some(first), margins, skips, rules, later, self.account_table()].into_iter().flatten()
    }

    /// How the site fares with TopCluster and without, in sentences.
    pub fn answer(&self) -> Option<Vec<String>> {
        let (with, without) = (self.of(Model::Hybrid)?, self.of(Model::Physical)?);
        self.requirements.by_job.iter().find(|needs| **needs != Default::default())?;
        let skips = |result: &ModelResult| match self.refused(&result.summary) {
            0 => "can run them all".into(),
            jobs => {
                let work = percent(result.summary.skipped_work_share);
                format!("cannot run {}, {work} of the work", counted(jobs, "job"))
            }
        };
        let mut sentences =
            vec![match self.refused(&without.summary) + self.refused(&with.summary) {
                0 => "The site can run all these jobs without TopCluster.".into(),
                _ => format!(
                    "Without TopCluster the site {}. With TopCluster it {}.",
                    skips(without),
                    skips(with)
                ),
            }];
        let (before, after) = (without.compared(), with.compared());
        if before.jobs == 0 || before.skipped != after.skipped {
            sentences
                .push("Compare fewer `models`: no job runs under all of these, so their figures do not compare.".into());
            return Some(sentences);
        }
        let [from, to] = [before, after].map(|it| time_span(it.mean.mean_wait_s));
        sentences.push(format!(
            "On the same {}, TopCluster {}, and gives VMs to {} of them.",
            counted(after.jobs, "job"),
            match from == to {
                true => format!("leaves the mean wait at {to}"),
                false => format!("takes the mean wait from {from} to {to}"),
            },
            percent(after.mean.virtual_share)
        ));
        let among_all = with.common.as_ref().filter(|_| with.summary.skipped != after.skipped);
        sentences.extend(among_all.map(|common| {
            let wait = time_span(common.mean_wait_among_all_s);
            format!("With the other jobs in the queue too, they wait {wait}.")
        }));
        Some(sentences)
    }

    /// The jobs that a model skipped beyond those that no model is given.
    fn refused(&self, summary: &Summary) -> u64 {
        summary.skipped - self.trace.skipped.total()
    }

    fn common_table(&self) -> Option<Table> {
        let jobs = counted(self.common_jobs()?, "job");
        let rows =
            self.models.iter().filter_map(|ModelResult { model, summary, common, .. }| {
                let common = common.as_ref()?;
                let Summary { mean, spread, .. } = &common.summary;
                Some(vec![
                    model.to_string(),
                    with_spread(mean.makespan_s, spread.makespan_s),
                    with_spread(mean.mean_wait_s, spread.mean_wait_s),
                    time_span(mean.p95_wait_s),
                    percent(mean.utilization),
                    percent(mean.virtual_share),
                    time_span(common.mean_wait_among_all_s),
                    self.refused(summary).to_string(),
                    percent(summary.skipped_work_share),
                ])
            });
        let header = [
            "Model",
            "Makespan",
            "Mean wait",
            "95% wait",
            "Utilisation",
            "In VMs",
            "Wait among all",
            "Skips",
            "Of the work",
        ];
        let caption = Some(format!("The {jobs} that all models ran, replayed without the others"));
        Some(Table { caption, ..Table::new(header, rows) })
    }

    fn core_hours_share(&self) -> impl Fn(f64) -> String + use<> {
        let all = self.trace.work() / 3600.0;
        move |core_hours| percent(ratio(core_hours, all))
    }

    /// Says which rows a table has, where that is not all there is.
    fn caption(&self, title: &str, is_cut: bool) -> Option<String> {
        let seed = match self.scenario.seeds()[..] {
            [first, _, ..] => format!(", under seed {first}"),
            _ => String::new(),
        };
        let cut =
            if is_cut { format!("; the {MOST_ROWS} with the most work") } else { String::new() };
        Some(format!("{title}{seed}{cut}"))
    }

    fn skip_table(&self) -> Option<Table> {
        let (share, lists) = (self.core_hours_share(), self.models.iter());
        let is_cut = lists.clone().any(|it| it.breakdown.skipped_by_need.len() > MOST_ROWS);
        let rows = lists.flat_map(|result| {
            result.breakdown.skipped_by_need.iter().take(MOST_ROWS).map(|need| {
                vec![
                    result.model.to_string(),
                    needs(need.os.as_deref(), need.application.as_deref()),
                    need.cause.clone(),
                    need.jobs.to_string(),
                    need.users.to_string(),
                    share(need.core_hours),
                ]
            })
        });
        let header =
            ["Model", "Jobs that need", "The first was told", "Jobs", "Users", "Of the work"];
        let caption = self.caption("What each model had to skip", is_cut);
        Some(Table { caption, labels: 3, ..Table::new(header, rows) })
            .filter(|it| !it.rows.is_empty())
    }

    fn rule_table(&self) -> Option<Table> {
        let (share, all) = (self.core_hours_share(), &self.models.first()?.breakdown.rules);
        let shown = (0..all.len()).filter(|at| all[*at].line.is_some() || all[*at].jobs > 0);
        let shown = shown.sorted_by(|a, b| all[*b].core_hours.total_cmp(&all[*a].core_hours));
        let title = "The mean wait of each rule's jobs, while each model runs all that it can";
        let caption = self.caption(title, shown.len() > MOST_ROWS);
        let rows = shown.take(MOST_ROWS).sorted().map(|at| {
            let RuleResult { line, jobs, core_hours, .. } = all[at];
            let rule = self.scenario.rules.get(at).map(|rule| rule.get_ref());
            let labels = [
                line.map_or("-".into(), |line| line.to_string()),
                rule.map_or("no rule".into(), conditions),
                rule.map_or("-".into(), |rule| needs(rule.system(), rule.package())),
                jobs.to_string(),
                share(core_hours),
            ];
            let waits = self.models.iter().map(|result| wait(&result.breakdown.rules[at]));
            labels.into_iter().chain(waits).collect()
        });
        let header = ["Line", "Jobs of", "Need", "Jobs", "Of the work"].map(String::from);
        let header = header.into_iter().chain(self.models.iter().map(|it| it.model.to_string()));
        Some(Table { caption, labels: 3, ..Table::new(header, rows) }).filter(|_| !all.is_empty())
    }
}

fn needs(os: Option<&str>, application: Option<&str>) -> String {
    match (application, os) {
        (Some(application), Some(os)) => format!("{application} on {os}"),
        (application, os) => application.or(os).unwrap_or("only cores").into(),
    }
}

fn conditions(rule: &Rule) -> String {
    let mut conditions = rule.conditions().map(|(field, names)| {
        let names = &names.get_ref().0;
        let more = (names.len() > MOST_NAMES).then(|| format!("{} more", names.len() - MOST_NAMES));
        format!("{field} {}", names.iter().take(MOST_NAMES).chain(&more).join(", "))
    });
    Some(conditions.join("; ")).filter(|text| !text.is_empty()).unwrap_or("the rest".into())
}

fn wait(result: &RuleResult) -> String {
    match (result.mean_wait_s.map(time_span), result.skipped) {
        (Some(wait), 0) => wait,
        (Some(wait), skipped) => format!("{wait}, {skipped} skipped"),
        (None, 0) => "-".into(),
        (None, _) => "skipped".into(),
    }
}
