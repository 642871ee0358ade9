//! The results as one HTML page that needs no other file, script or network.

mod assumptions;
mod figures;

use std::fmt::Display;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::model::Model;
use crate::outcome::{Fate, Outcome};
use crate::results::{ModelResult, Results};
use crate::statistics::{mean, quantile};
use crate::summary::Metrics;
use crate::tables::{Table, change, counted, percent, time_span};

const STYLE: &str = include_str!("style.css");

impl Results {
    pub fn report(&self) -> String {
        let source = &self.trace.source;
        let title =
            format!("Replay of {}", source.file_name().unwrap_or(source.as_os_str()).display());
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    header {
                        p.product { "TopCluster" }
                        h1 { (title) }
                        @if !self.scenario.description.is_empty() { p { (self.scenario.description) } }
                        p.quiet { (self.headline()) }
                    }
                    main {
                        (self.overview())
                        (self.over_time())
                        (self.preparation())
                        (self.waits())
                        (self.sweep())
                        (assumptions::section(self))
                    }
                }
            }
        };
        page.into_string()
    }

    /// The model that the page is about: the nearest to what a site would run.
    fn subject(&self) -> Option<&ModelResult> {
        let models = [Model::Live, Model::Hybrid, Model::Paper, Model::Virtual];
        models.into_iter().find_map(|model| self.of(model)).or(self.models.last())
    }

    fn overview(&self) -> Markup {
        html! {
            section {
                @if let Some(answer) = self.answer() { p.answer { (answer.join(" ")) } }
                @if let Some(subject) = self.subject() { (self.cards(subject)) }
                @for each in self.tables() { (table(&each)) }
                ul.remarks { @for remark in self.remarks() { li { (remark) } } }
                @if self.models.len() > 1 {
                    (self.common_note())
                    .figures {
                        (figure(figures::MAKESPAN.by_model(self), self.whiskers()))
                        (figure(figures::MEAN_WAIT.by_model(self), "From submission until the payload starts."))
                    }
                }
                dl.terms {
                    @for result in &self.models { dt { (result.model) } dd { (result.model.meaning()) } }
                }
            }
        }
    }

    fn whiskers(&self) -> &'static str {
        match self.scenario.seeds().len() {
            1 => "From the first submission to the last end.",
            _ => "From the first submission to the last end. Whiskers span the seeds.",
        }
    }

    fn cards(&self, subject: &ModelResult) -> Markup {
        let (model, mean) = (subject.model, &subject.compared().mean);
        let baselines = [Model::Physical, Model::Virtual, Model::Ideal, Model::Hybrid];
        // A model that ran different jobs is no baseline.
        let baseline = (baselines.into_iter().filter_map(|other| self.of(other))).find(|other| {
            other.model != model && other.compared().skipped == subject.compared().skipped
        });
        let against = |pick: fn(&Metrics) -> f64| {
            let other = baseline.filter(|other| pick(&other.compared().mean) > 0.0)?;
            let change = change(pick(mean), pick(&other.compared().mean));
            Some(format!("{change} against {}", other.model))
        };
        let of_run_time = "of the time that jobs ran".into();
        let cards = [
            ("Makespan", time_span(mean.makespan_s), against(|it| it.makespan_s)),
            ("Mean wait", time_span(mean.mean_wait_s), against(|it| it.mean_wait_s)),
            ("Utilisation", percent(mean.utilization), against(|it| it.utilization)),
            ("Preparation", percent(mean.preparation_share), Some(of_run_time)),
        ];
        html! {
            (self.common_note())
            .cards {
                @for (name, value, note) in cards {
                    .card { span.quiet { (name) ", " (model) } strong { (value) } span.quiet { (note.unwrap_or_default()) } }
                }
            }
        }
    }

    fn common_note(&self) -> Markup {
        html! {
            @if let Some(jobs) = self.common_jobs() { p.quiet { "On the " (counted(jobs, "job")) " that all models ran." } }
        }
    }

    fn first_seed_note(&self) -> Markup {
        html! {
            @if let [first, _, ..] = self.scenario.seeds()[..] { p.quiet { "Drawn for seed " (first) "." } }
        }
    }

    fn over_time(&self) -> Markup {
        html! {
            section {
                h2 { "Over time" }
                (self.common_note())
                (self.first_seed_note())
                .figures {
                    (figure(figures::throughput(self), "The TopCluster paper's figure 5. Steeper is better."))
                    (figure(figures::utilization(self), "The paper's figure 6: the jobs' own work, as time for which it would fill the site."))
                    (figure(figures::accumulated_wait(self), "The paper's figure 7. Lower is better."))
                    (figure(figures::queue_length(self), "Jobs that are submitted and have not started."))
                }
            }
        }
    }

    fn preparation(&self) -> Markup {
        let Some(subject) = self.subject().filter(|it| it.summary.mean.preparation_s > 0.0) else {
            return html! {};
        };
        let mean = &subject.summary.mean;
        html! {
            section {
                h2 { "Preparation under " (subject.model) }
                p {
                    (percent(mean.virtual_share)) " of jobs had a VM"
                    @if mean.virtual_share > 0.0 { ", and " (percent(mean.warm_vm_share)) " of those VMs came from the pool" }
                    ". " (percent(mean.equipped_share)) " of nodes had nothing to install."
                }
                (self.first_seed_note())
                .figures {
                    (figure(figures::obtaining(subject), "The paper's figure 3. A dot is a job, and its slowest node counts."))
                    (figure(figures::deploying(subject), "The paper's figure 4."))
                }
            }
        }
    }

    fn waits(&self) -> Markup {
        let outcomes = self.subject().map_or(&[][..], ModelResult::compared_outcomes);
        let jobs = self.trace.jobs.iter().zip(outcomes).filter(|(_, it)| it.fate != Fate::Refused);
        let recorded: Vec<_> = jobs.filter_map(|(job, _)| job.recorded_wait).collect();
        let note = match (recorded.is_empty(), self.scenario.jobs.are_changed()) {
            (true, _) => "The log records no waits to compare these with.",
            (false, true) => {
                "The scenario changes the jobs' sizes or arrivals, so the recorded waits are for another load."
            }
            (false, false) => {
                "The recorded waits came from the site's own priorities, limits and outages, which \
                 are not simulated. Compare the models with each other, and use the log to judge their scale."
            }
        };
        let simulated = self.models.iter().map(|result| {
            let completed =
                result.compared_outcomes().iter().filter(|outcome| outcome.is_completed());
            (Some(result.model), completed.map(Outcome::wait).collect())
        });
        let mut series: Vec<(_, Vec<_>)> =
            [(None, recorded)].into_iter().chain(simulated).collect();
        series.retain(|(_, waits)| !waits.is_empty());
        series.iter_mut().for_each(|(_, waits)| waits.sort_unstable_by(f64::total_cmp));
        let chart = figures::wait_distribution(&series);
        let rows = series.into_iter().map(|(model, mut waits)| {
            let quantiles = [0.5, 0.95, 1.0].map(|share| quantile(&mut waits, share));
            let times = std::iter::once(mean(waits)).chain(quantiles).map(time_span);
            std::iter::once(figures::name(model)).chain(times).collect()
        });
        let header = ["Waits", "Mean", "Median", "95%", "Longest"];
        html! {
            section {
                h2 { "Waits" }
                (self.common_note())
                .figures {
                    (figure(chart, "A curve that lies higher has shorter waits."))
                    div { (table(&Table::new(header, rows))) p { (note) } (self.first_seed_note()) }
                }
            }
        }
    }

    fn sweep(&self) -> Markup {
        html! {
            @if let Some(sweep) = self.sweep_table() {
                section {
                    h2 { "Cache settings" }
                    .figures {
                        @for result in self.models.iter().filter(|result| !result.sweep.is_empty()) {
                            (figure(figures::PREPARATION.by_setting(result), "Obtaining VMs and deploying, summed over the jobs."))
                            (figure(figures::MEAN_WAIT.by_setting(result), ""))
                        }
                    }
                    (table(&sweep))
                }
            }
        }
    }
}

/// A chart escapes its own text.
fn figure(chart: impl Display, caption: &str) -> Markup {
    html! { figure { (PreEscaped(chart.to_string())) figcaption { (caption) } } }
}

fn table(table: &Table) -> Markup {
    let class = |column| (1..table.labels).contains(&column).then_some("words");
    html! {
        .scroll {
            table {
                @if let Some(caption) = &table.caption { caption { (caption) } }
                thead { tr { @for (at, name) in table.header.iter().enumerate() { th scope="col" class=[class(at)] { (name) } } } }
                tbody { @for row in &table.rows { tr { @for (at, cell) in row.iter().enumerate() { td class=[class(at)] { (cell) } } } } }
            }
        }
    }
}
