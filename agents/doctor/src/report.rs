//! What was found, and what to do about it.

use std::fmt::{self, Display};
use std::process::ExitCode;

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
struct Finding {
    subject: &'static str,
    verdict: Verdict,
    detail: String,
    /// Commands to run, or lines to add to the file that a `#` line names.
    fix: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    Off,
    Warning,
    Failure,
}

impl Report {
    pub fn ok(&mut self, subject: &'static str, detail: impl Display) {
        self.add(subject, Verdict::Ok, detail, "");
    }

    /// An opt-in that the site has not taken.
    pub fn off(&mut self, subject: &'static str, detail: impl Display, how: impl Display) {
        self.add(subject, Verdict::Off, detail, how);
    }

    /// Jobs run, but worse than they could.
    pub fn warn(&mut self, subject: &'static str, detail: impl Display, fix: impl Display) {
        self.add(subject, Verdict::Warning, detail, fix);
    }

    /// Some or all jobs cannot run.
    pub fn fail(&mut self, subject: &'static str, detail: impl Display, fix: impl Display) {
        self.add(subject, Verdict::Failure, detail, fix);
    }

    /// Reports the subject as fine, unless it already has a finding.
    pub fn otherwise_ok(&mut self, subject: &'static str, detail: impl Display) {
        if self.findings.iter().all(|finding| finding.subject != subject) {
            self.ok(subject, detail);
        }
    }

    pub fn exit_code(&self) -> ExitCode {
        u8::from(self.count(Verdict::Failure) > 0).into()
    }

    fn add(
        &mut self,
        subject: &'static str,
        verdict: Verdict,
        detail: impl Display,
        fix: impl Display,
    ) {
        let detail = detail.to_string().replace(char::is_control, " ");
        let fix = fix.to_string().lines().map(|line| line.trim_start().into()).collect();
        self.findings.push(Finding { subject, verdict, detail, fix });
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.findings.iter().filter(|finding| finding.verdict == verdict).count()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { subject, verdict, detail, fix } in &self.findings {
            let mark = match verdict {
                Verdict::Ok => "ok",
                Verdict::Off => "off",
                Verdict::Warning => "WARN",
                Verdict::Failure => "FAIL",
            };
            writeln!(f, "{mark:<5} {subject}: {detail}")?;
            fix.iter().try_for_each(|line| writeln!(f, "          {line}"))?;
        }
        let [failures, warnings] = [Verdict::Failure, Verdict::Warning].map(|it| self.count(it));
        write!(f, "\nFailures: {failures}. Warnings: {warnings}.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_fails_and_its_fix_stands_below_it() {
        let mut report = Report::default();
        report.warn("disk", "low", "");
        report.otherwise_ok("disk", "fine");
        assert_eq!(report.exit_code(), ExitCode::SUCCESS);
        report.fail("queue", "is\nstopped", "one\n    two");
        assert_eq!(report.exit_code(), ExitCode::FAILURE);
        let text = "WARN  disk: low\nFAIL  queue: is stopped\n          one\n          two\n\n\
            Failures: 1. Warnings: 1.";
        assert_eq!(report.to_string(), text);
    }
}
