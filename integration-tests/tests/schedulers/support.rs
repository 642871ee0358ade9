//! An admin who does what `doctor` says.

use serde_json::Value;
use topcluster_integration_tests::{Sandbox, wait_until};

pub(crate) struct Findings(Vec<Value>);

impl Findings {
    pub(crate) fn of(site: &Sandbox) -> Self {
        let output = site.root().topcluster(&["doctor", "--json"]);
        let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
        let findings = Self(report["findings"].as_array().unwrap().clone());
        output.assert_code((!findings.failures().is_empty()).into());
        findings
    }

    pub(crate) fn failures(&self) -> Vec<&Value> {
        self.0.iter().filter(|finding| finding["verdict"] == "failure").collect()
    }

    #[track_caller]
    pub(crate) fn assert_no_failure(&self) {
        assert_eq!(self.failures(), [] as [&Value; 0]);
    }

    /// Runs the commands of a subject's fixes, and adds their lines to the files that they name.
    #[track_caller]
    pub(crate) fn follow(&self, site: &Sandbox, subject: &str) {
        let findings = self.0.iter().filter(|finding| finding["subject"] == subject);
        let (mut script, mut heading) = (String::new(), "");
        for line in
            findings.flat_map(|it| it["fix"].as_array().unwrap()).map(|it| it.as_str().unwrap())
        {
            if line.starts_with('#') {
                heading = line;
            } else if heading.starts_with("# In slurm.conf") {
                script += &format!("echo '{line}' >>/etc/slurm/slurm.conf\n");
            } else if heading == "# In master.toml, under [scheduler]:" {
                script +=
                    &format!("sed -i '/^.scheduler.$/a {line}' /etc/topcluster/master.toml\n");
            } else {
                script += &format!("{line}\n");
            }
        }
        assert!(!script.is_empty(), "no fix for {subject}: {:#?}", self.0);
        site.root().sh(&script);
    }
}

/// Stops Slurm, lets `change` work on its files, and starts it with no memory of before.
pub(crate) fn reconfigure_slurm(site: &Sandbox, hosts: &[&str], change: impl FnOnce()) {
    let slurmds: Vec<_> = hosts.iter().map(|host| format!("{host}-slurmd")).collect();
    site.kill("slurmctld");
    slurmds.iter().for_each(|daemon| site.kill(daemon));
    change();
    site.root().sh("rm -rf /var/lib/slurm/*");
    site.revive("slurmctld");
    wait_until("slurmctld", || site.root().run(&["scontrol", "ping"]).stdout.contains("is UP"));
    slurmds.iter().for_each(|daemon| site.revive(daemon));
    wait_until("idle nodes", || {
        site.root().sh("sinfo -hN -t idle -o %N | sort -u").lines().eq(hosts.iter().copied())
    });
}
