//! What a script takes along from its submitter: variables, limits and the umask.

use topcluster_model::SchedulerKind;
use topcluster_model::setup::Script;

use super::values;
use crate::submitter::Submitter;

/// PBS uses this umask, whatever the submitter's is.
const PBS_UMASK: u32 = 0o077;

/// What the script's options say about inherited variables and limits.
#[derive(Clone, Debug, Default)]
pub(super) struct Inheritance {
    /// The value of `--export`, unless that is `ALL`.
    export: Option<String>,
    /// By default, `sbatch` exports everything and `qsub` nothing.
    pub(super) exports_all: Option<bool>,
    /// What `--export` or `-v` has named. Each item is `NAME` or `NAME=VALUE`.
    pub(super) exports: Vec<String>,
    pub(super) from_login: bool,
    propagated: Option<Vec<String>>,
}

/// `sbatch` passes these variables on, regardless of `--export`.
fn is_slurms(name: &str) -> bool {
    name.starts_with("SLURM") && !name.starts_with("SLURM_RLIMIT_") && name != "SLURM_UMASK"
}

impl Inheritance {
    pub(super) fn export(&mut self, value: &str) {
        self.export = (!value.eq_ignore_ascii_case("ALL")).then(|| value.into());
        (self.exports_all, self.exports) = (Some(false), Vec::new());
        // Slurm removes only those quotes that enclose a whole item.
        for item in values::list(value).into_iter().map(values::unquoted) {
            match item.to_ascii_uppercase().as_str() {
                "ALL" => self.exports_all = Some(true),
                "NONE" | "NIL" => {}
                _ => self.exports.push(item.into()),
            }
        }
    }

    /// Fails unless `list` has `ALL`, `NONE` or the names of limits.
    pub(super) fn propagate(&mut self, list: &str) -> Option<()> {
        const KNOWN: &str = "ALL NONE AS CORE CPU DATA FSIZE MEMLOCK NOFILE NPROC RSS STACK";
        let names = if list.is_empty() { "ALL" } else { list }.split([',', ' ', '\t']);
        let known = |name: &str| {
            let name = name.strip_prefix("RLIMIT_").unwrap_or(name);
            KNOWN.split(' ').find(|known| *known == name).map(String::from)
        };
        let names = names.filter(|name| !name.is_empty()).map(known);
        self.propagated = Some(names.collect::<Option<_>>()?);
        Some(())
    }

    pub(super) fn apply(&self, submitter: &Submitter, script: &mut Script) {
        let is_slurm = script.dialect == SchedulerKind::Slurm;
        // A submission from within a job must not hand that job's identity on.
        let is_another_jobs = |name: &str| {
            ["SLURM", "PBS_", "TOPCLUSTER_"].iter().any(|start| name.starts_with(start))
                && name != "TOPCLUSTER_SOCKET"
        };
        let is_exported = |name: &String| {
            self.exports.contains(name)
                || is_slurm && is_slurms(name)
                || self.exports_all.unwrap_or(is_slurm) && !is_another_jobs(name)
        };
        let chosen = submitter.environment.iter().filter(|(name, _)| is_exported(name));
        script.inherited = chosen.map(|(name, value)| (name.clone(), value.clone())).collect();
        if !is_slurm {
            script.umask = script.umask.or(Some(PBS_UMASK));
            return;
        }
        let mask = submitter.environment.get("SLURM_UMASK");
        script.umask = mask.and_then(|mask| u32::from_str_radix(mask, 8).ok()).or(submitter.umask);
        if !self.from_login {
            script.limits.clone_from(&submitter.limits);
            script.propagated.clone_from(&self.propagated);
        }
        script.export = match &self.export {
            Some(word) if word.eq_ignore_ascii_case("NIL") && !self.from_login => {
                Some("NIL".into())
            }
            export => (export.is_some() || self.from_login).then(|| "NONE".into()),
        };
        const FOR_SRUN: &str = "SLURM_EXPORT_ENV";
        let for_srun =
            self.export.clone().filter(|_| !submitter.environment.contains_key(FOR_SRUN));
        script.inherited.extend(for_srun.map(|value| (FOR_SRUN.into(), value)));
    }
}
