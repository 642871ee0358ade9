//! The sandbox's daemons: what each runs, where, and after what.

use std::net::TcpStream;
use std::path::Path;

use self::Address::{Port, Socket};
use super::layout::{FRONT, MASTER_SOCKET, PROGRAMS};
use super::network::{FRONT_ADDRESS, SLURMCTLD_PORT};
use super::settings::{Host, Settings};
use super::{accounting, pbs};

pub(super) const SUPERVISOR: &str = "supervisor";
pub(super) const MASTER: &str = "master";
pub(super) const PROXY: &str = "proxy";

const MUNGE: Service = Service { daemon: "munged", at: Socket("/run/munge/munge.socket.2") };
pub(super) const LIBVIRT: Service =
    Service { daemon: "libvirtd", at: Socket("/run/libvirt/libvirt-sock") };
pub(super) const SLURM: Service = Service { daemon: "slurmctld", at: Port(SLURMCTLD_PORT) };
const MARIADB: Service = Service { daemon: "mariadb", at: Socket("/run/mysqld/mysqld.sock") };
/// Offered once it has its accounts.
const SLURMDBD: Service = Service { daemon: "slurmdbd", at: Socket("/run/slurmdbd-ready") };
const TOPCLUSTER: Service = Service { daemon: MASTER, at: Socket(MASTER_SOCKET) };

pub(super) struct Daemon {
    pub(super) name: String,
    /// `None` is the machine itself.
    pub(super) node: Option<String>,
    /// Words without spaces, with one space between them.
    pub(super) command: String,
    /// The daemons would find each other by retrying, but seconds later.
    pub(super) after: &'static [Service],
}

/// Something that a daemon on the front node offers.
pub(super) struct Service {
    pub(super) daemon: &'static str,
    pub(super) at: Address,
}

pub(super) enum Address {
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

pub(super) fn slurmd(host: &Host) -> String {
    format!("{}-slurmd", host.name)
}

pub(super) fn agent(host: &Host) -> String {
    format!("{}-agent", host.name)
}

/// Each comes after those that it needs.
pub(super) fn all(settings: &Settings) -> Vec<Daemon> {
    let on = |node: &str, name: &str, command: &str, after| Daemon {
        name: name.into(),
        node: Some(node.into()),
        command: command.into(),
        after,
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
        daemons.extend(pbs::daemons(settings));
        &[pbs::SERVER]
    } else {
        let mut needed: &[Service] = &[MUNGE];
        if settings.realistic {
            let scripted =
                |name, after| on(FRONT, name, &format!("sh {} {name}", accounting::SCRIPT), after);
            daemons.push(scripted(MARIADB.daemon, &[]));
            daemons.push(scripted(SLURMDBD.daemon, &[MUNGE, MARIADB]));
            needed = &[SLURMDBD];
        }
        daemons.push(on(FRONT, SLURM.daemon, "slurmctld -D", needed));
        let command = "sh /etc/topcluster/slurmd.sh";
        daemons.extend(settings.hosts().map(|h| on(&h.name, &slurmd(&h), command, &[SLURM])));
        &[SLURM]
    };
    if settings.bare {
        return daemons;
    }
    let command = "/proc/self/exe sandbox proxy".into();
    daemons.push(Daemon { name: PROXY.into(), node: None, command, after: &[] });
    let serve = format!("{PROGRAMS}/topcluster serve --config /etc/topcluster/master.toml");
    daemons.push(on(FRONT, MASTER, &serve, scheduler));
    daemons.extend(settings.hosts().map(|host| {
        let config = format!("/etc/topcluster/{}.toml", host.name);
        let command = format!("{PROGRAMS}/topcluster-host --config {config}");
        on(&host.name, &agent(&host), &command, &[LIBVIRT, TOPCLUSTER])
    }));
    daemons
}
