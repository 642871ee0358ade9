//! What a script takes along from its submitter: variables, limits and the umask.

use topcluster_model::setup::{Dialect, Script};

use crate::Submitter;

/// Whatever the submitter's is.
const PBS_UMASK: u32 = 0o077;

/// What the script's options say of it.
#[derive(Clone, Debug, Default)]
pub(super) struct Inheritance {
    /// The value of `--export`, unless that is `ALL`.
    export: Option<String>,
    pub(super) from_login: bool,
    propagated: Option<Vec<String>>,
}

/// `sbatch` passes these on whatever it is told to export.
fn is_slurms(name: &str) -> bool {
    name.starts_with("SLURM") && !name.starts_with("SLURM_RLIMIT_") && name != "SLURM_UMASK"
}

impl Inheritance {
    pub(super) fn export(&mut self, value: &str) {
        self.export = (!value.eq_ignore_ascii_case("ALL")).then(|| value.into());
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

    /// `exports_all` and `exports` are what `--export`, `-V` and `-v` have named.
    pub(super) fn apply(
        &self,
        submitter: &Submitter,
        exports_all: Option<bool>,
        exports: &[String],
        script: &mut Script,
    ) {
        let is_slurm = script.dialect == Dialect::Slurm;
        // A submission from within a job must not hand that job's identity on.
        let is_another_jobs = |name: &str| {
            ["SLURM", "PBS_", "TOPCLUSTER_"].iter().any(|start| name.starts_with(start))
                && name != "TOPCLUSTER_SOCKET"
        };
        let is_exported = |name: &String| {
            exports.contains(name)
                || is_slurm && is_slurms(name)
                || exports_all.unwrap_or(is_slurm) && !is_another_jobs(name)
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
