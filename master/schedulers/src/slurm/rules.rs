//! What Slurm's release and configuration mean for a job's processes, as options for its keepers.

use super::inventory::setting;
use crate::commands::Client;

const LIMITS: [&str; 10] =
    ["AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK"];
/// slurmd waits this many seconds, however short `KillWait` is.
const LEAST_KILL_WAIT: u16 = 5;

#[derive(Clone, Default)]
pub(super) struct Rules {
    /// The release as a number, such as 2411.
    pub release: u32,
    pub keeper_options: Vec<String>,
}

impl Rules {
    pub(super) fn new(client: &Client, config: &str) -> Self {
        let squeue = format!("--squeue={}", client.path_of("squeue").display());
        Self { release: release(config), keeper_options: [options(config), vec![squeue]].concat() }
    }
}

fn release(config: &str) -> u32 {
    let digits: String = setting(config, "SLURM_VERSION").split('.').take(2).collect();
    digits.parse().unwrap_or(u32::MAX)
}

fn options(config: &str) -> Vec<String> {
    let setting = |key| setting(config, key);
    let seconds = setting("KillWait").split(' ').next().and_then(|it| it.parse().ok());
    let lists = |key, limit: &str| {
        let names = setting(key).split(',').map(|name| name.trim().trim_start_matches("RLIMIT_"));
        names.into_iter().any(|name| name == limit || name == "ALL")
    };
    let is_propagated = |limit: &&str| match setting("PropagateResourceLimitsExcept") {
        "" | "(null)" => lists("PropagateResourceLimits", limit),
        _ => !lists("PropagateResourceLimitsExcept", limit),
    };
    let propagated = Vec::from_iter(LIMITS.into_iter().filter(is_propagated));
    let mut options = vec![
        format!("--slurm-release={}", release(config)),
        format!("--kill-wait={}", seconds.unwrap_or(0).max(LEAST_KILL_WAIT)),
        format!("--proctrack={}", setting("ProctrackType").trim_start_matches("proctrack/")),
        format!("--propagate={}", propagated.join(",")),
    ];
    options
        .extend(["1", "yes", "Yes"].contains(&setting("JobFileAppend")).then(|| "--append".into()));
    let prolog = Some(setting("TaskProlog")).filter(|path| path.starts_with('/'));
    options.extend(prolog.map(|path| format!("--task-prolog={path}")));
    options
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_site_that_keeps_its_own_limits_is_obeyed() {
        let config = "JobFileAppend           = 1\nKillWait                = 60 sec
ProctrackType           = proctrack/cgroup\nPropagateResourceLimits = (null)
PropagateResourceLimitsExcept = MEMLOCK,RLIMIT_CPU\nSLURM_VERSION           = 24.11.5\n";
        let expected = "--slurm-release=2411 --kill-wait=60 --proctrack=cgroup \
            --propagate=AS,CORE,DATA,FSIZE,NOFILE,NPROC,RSS,STACK --append";
        assert_eq!(super::options(config).join(" "), expected);
        let none = "PropagateResourceLimits = NONE\nPropagateResourceLimitsExcept = (null)";
        assert!(super::options(none).contains(&"--propagate=".into()));
    }
}
