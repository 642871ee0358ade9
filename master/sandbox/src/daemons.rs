//! The sandbox's daemons: what each runs, where, and after what.

use std::net::TcpStream;
use std::path::Path;

use self::Address::{Port, Socket};
use super::layout::{FRONT, MASTER_SOCKET, PROGRAMS, STANDBY};
use super::network::{FRONT_ADDRESS, SLURMCTLD_PORT};
use super::pbs;
use super::settings::Settings;

pub(super) const SUPERVISOR: &str = "supervisor";
pub(super) const MASTER: &str = "master";
pub(super) const PROXY: &str = "proxy";
pub(super) const STANDBY_PROXY: &str = "standby-proxy";

const MUNGE: Service = Service { daemon: "munged", at: Socket("/run/munge/munge.socket.2") };
pub(super) const LIBVIRT: Service =
    Service { daemon: "libvirtd", at: Socket("/run/libvirt/libvirt-sock") };
pub(super) const SLURM: Service = Service { daemon: "slurmctld", at: Port(SLURMCTLD_PORT) };
const MARIADB: Service = Service { daemon: "mariadb", at: Socket("/run/mysqld/mysqld.sock") };
/// The socket appears once slurmdbd has its accounts.
const SLURMDBD: Service = Service { daemon: "slurmdbd", at: Socket("/run/slurmdbd-ready") };
const PBS_COMM: Service = Service { daemon: "pbs_comm", at: Port(17001) };
/// The socket appears once the server has its queue and nodes.
pub(super) const PBS_SERVER: Service =
    Service { daemon: "pbs_server", at: Socket("/run/pbs-configured") };
const TOPCLUSTER: Service = Service { daemon: MASTER, at: Socket(MASTER_SOCKET) };

pub(super) struct Daemon {
    pub(super) name: String,
    /// The node that the daemon runs on, or `None` for the machine itself.
    pub(super) node: Option<String>,
    /// The command line, which is split at each space.
    pub(super) command: String,
    /// The services to wait for. The daemons would find each other by retrying, but seconds later.
    pub(super) after: &'static [Service],
}

/// Something that a daemon on the front node offers.
pub(super) struct Service {
    pub(super) daemon: &'static str,
    at: Address,
}

enum Address {
    Socket(&'static str),
    Port(u16),
}

impl Service {
    pub(super) fn is_offered(&self) -> bool {
        match self.at {
            Socket(path) => Path::new(path).exists(),
            Port(port) => TcpStream::connect((FRONT_ADDRESS, port)).is_ok(),
        }
    }
}

/// Lists each daemon after those that it needs.
pub(super) fn all(settings: &Settings) -> Vec<Daemon> {
    let on = |node: &str, name: &str, command: &str, after| Daemon {
        name: name.into(),
        node: Some(node.into()),
        command: command.into(),
        after,
    };
    let on_hosts = |role: &str, command: &str, after| -> Vec<_> {
        settings.hosts().map(|host| on(&host.name, &host.daemon(role), command, after)).collect()
    };
    let mut daemons = vec![
        on(FRONT, MUNGE.daemon, "munged --foreground --seed-file=/run/munge/seed", &[]),
        on(FRONT, LIBVIRT.daemon, "libvirtd", &[]),
    ];
    daemons.extend(settings.delays_ms().into_iter().map(|delay| {
        let command = format!("{PROGRAMS}/topcluster sandbox slow-link {delay}");
        on(FRONT, &format!("link{delay}"), &command, &[])
    }));
    let scheduler: &[Service] = if settings.pbs.is_some() {
        let role = |role| format!("sh {} {role}", pbs::SCRIPT);
        daemons.push(on(FRONT, PBS_COMM.daemon, &role("comm"), &[]));
        daemons.push(on(FRONT, PBS_SERVER.daemon, &role("server"), &[PBS_COMM]));
        daemons.push(on(FRONT, "pbs_sched", &role("sched"), &[PBS_SERVER]));
        daemons.extend(on_hosts("mom", &role("mom"), &[PBS_SERVER]));
        &[PBS_SERVER]
    } else {
        let mut needed: &[Service] = &[MUNGE];
        if settings.realistic {
            let script = "sh /etc/topcluster/accounting.sh";
            let scripted = |name, after| on(FRONT, name, &format!("{script} {name}"), after);
            daemons.push(scripted(MARIADB.daemon, &[]));
            daemons.push(scripted(SLURMDBD.daemon, &[MUNGE, MARIADB]));
            needed = &[SLURMDBD];
        }
        daemons.push(on(FRONT, SLURM.daemon, "slurmctld -D", needed));
        daemons.extend(on_hosts("slurmd", "sh /etc/topcluster/slurmd.sh", &[SLURM]));
        &[SLURM]
    };
    if settings.bare {
        return daemons;
    }
    let proxy = |name: &str| {
        let command = "/proc/self/exe sandbox proxy".into();
        Daemon { name: name.into(), node: None, command, after: &[] }
    };
    daemons.push(proxy(PROXY));
    let serve = format!("{PROGRAMS}/topcluster serve --config /etc/topcluster/master.toml");
    daemons.push(on(FRONT, MASTER, &serve, scheduler));
    if settings.standby {
        daemons.extend([proxy(STANDBY_PROXY), on(STANDBY, STANDBY, &serve, &[TOPCLUSTER])]);
    }
    daemons.extend(settings.hosts().map(|host| {
        let config = format!("/etc/topcluster/{}.toml", host.name);
        let command = format!("{PROGRAMS}/topcluster-host --config {config}");
        on(&host.name, &host.daemon("agent"), &command, &[LIBVIRT, TOPCLUSTER])
    }));
    daemons
}
