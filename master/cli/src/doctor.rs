//! `topcluster doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use topcluster_api::{HostState, HostStatus, Masters, Standby};
use topcluster_doctor::Report;
use topcluster_server::{Config, ServeError};

use crate::client::Client;
use crate::error::Result;
use crate::output::{Format, listed};

const NAMES_SHOWN: usize = 8;
const ASK_THE_HOST: &str = "# On each of them:\n\
    /usr/libexec/topcluster/topcluster-host --config /etc/topcluster/host.toml --doctor";

#[derive(clap::Args)]
pub(crate) struct Doctor {
    /// The master's configuration
    #[arg(long, value_name = "FILE", default_value = "/etc/topcluster/master.toml")]
    config: PathBuf,
}

impl Doctor {
    pub(crate) async fn execute(self, format: Format) -> Result<ExitCode> {
        let config = Config::load(&self.config)?;
        let mut report = topcluster_server::examine(&config).await.map_err(ServeError::from)?;
        let socket = config.socket();
        match Client::Local(socket.into()).get::<Vec<HostStatus>>("/nodes").await {
            Ok(hosts) => examine_hosts(&hosts, &mut report),
            Err(_) => report.warn(
                "hosts",
                format!("were not checked, since no master answers at {}", socket.display()),
                format!("topcluster serve --config {}", self.config.display()),
            ),
        }
        if let Ok(masters) = Client::Local(socket.into()).get("/masters").await {
            examine_standby(masters, &mut report);
        }
        format.print(&report, Report::to_string)?;
        Ok(report.exit_code())
    }
}

fn examine_standby(Masters { active, term, standby }: Masters, report: &mut Report) {
    match standby {
        None if term.is_none() => report.off(
            "standby",
            "there is none, so no job starts while this master is down",
            "# Put `state_dir` on a shared file system, and list both machines in `masters`",
        ),
        None => report.warn(
            "standby",
            "none is running",
            "# On the other master:\nsystemctl start topcluster-master",
        ),
        Some(Standby { name, problem: Some(problem) }) => report.fail(
            "standby",
            format!("{name}: {problem}"),
            format!(
                "# Copy /etc/topcluster from {active}, and open the agents' port between the two"
            ),
        ),
        Some(Standby { name, .. }) => {
            report.ok("standby", format!("{name} can take over from {active}"))
        }
    }
}

fn examine_hosts(hosts: &[HostStatus], report: &mut Report) {
    let those = |is_one: &dyn Fn(&HostStatus) -> bool| {
        let names: Vec<_> = hosts.iter().filter(|it| is_one(it)).map(|it| &it.name).collect();
        let more = names.len().saturating_sub(NAMES_SHOWN);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        (!names.is_empty()).then(|| listed(names.iter().take(NAMES_SHOWN)) + &more)
    };
    let is_up = |host: &&HostStatus| [HostState::Up, HostState::Asleep].contains(&host.state);
    match hosts.iter().filter(is_up).count() {
        0 => report.fail("hosts", "none can take jobs", ASK_THE_HOST),
        up => report.ok("hosts", format!("{up} of {} can take jobs", hosts.len())),
    }
    if let Some(names) = those(&|host| host.state == HostState::Down) {
        report.warn("hosts", format!("no agent is connected from {names}"), ASK_THE_HOST);
    }
    if let Some(names) = those(&|host| host.state == HostState::Unlisted) {
        let fix = "# List their queue in master.toml, or set `name` in host.toml to the scheduler's name for the host";
        report.warn("hosts", format!("none of the listed queues has {names}"), fix);
    }
    if hosts.iter().flat_map(|host| &host.reason).any(|it| it.ends_with(HostStatus::PAUSED)) {
        report.warn("hosts", HostStatus::PAUSED, "topcluster nodes unpause");
    }
    for host in hosts {
        if let Some(reason) = host.reason.as_ref().filter(|it| *it != HostStatus::PAUSED) {
            let fix = format!(
                "# Resume it in the scheduler if it is closed there, or:\ntopcluster nodes resume {}",
                host.name
            );
            report.warn("hosts", format!("{}: {reason}", host.name), fix);
        }
    }
    if let Some(names) = those(&|host| host.accelerator.as_deref() == Some("tcg")) {
        report.warn("accelerator", format!("VMs are emulated, and slow, on {names}"), ASK_THE_HOST);
    }
}
