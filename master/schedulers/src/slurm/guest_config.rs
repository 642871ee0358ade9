//! A guest's `slurm.conf`: those of the site's settings that a guest needs, in one file.
//!
//! A guest's Slurm may be older than the site's, and does not start if it meets a key that it does
//! not know. Other keys name what only hosts have, or hold passwords. So only listed keys pass.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use nix::unistd::User;
use topcluster_protocol::guest::ENROLMENT_DIR;

use crate::error::{Result, refused, unanswered};

/// Debian's place, Slurm's own, and a configless node's copy.
const USUAL_PLACES: [&str; 3] =
    ["/etc/slurm/slurm.conf", "/usr/local/etc/slurm.conf", "/run/slurm/conf/slurm.conf"];
const DEEPEST_INCLUDE: usize = 16;

/// Slurm 22.05 knows all of these keys but `HashPlugin`, and cannot join a site that sets it.
const KEYS: &str = "AccountingStorageBackupHost AccountingStorageHost AccountingStoragePort \
    AccountingStorageType AuthType BackupAddr BackupController BatchStartTimeout ClusterName \
    CommunicationParameters ControlAddr ControlMachine CredType EioTimeout GresTypes HashPlugin \
    InteractiveStepOptions KillOnBadExit KillWait LaunchParameters MaxNodeCount MaxTasksPerNode \
    MessageTimeout MpiParams PropagatePrioProcess PropagateResourceLimits \
    PropagateResourceLimitsExcept SchedulerParameters SelectType SlurmctldAddr SlurmctldHost \
    SlurmctldParameters SlurmctldPort SlurmctldTimeout SlurmdParameters SlurmdPort SlurmdTimeout \
    SrunPortRange TCPTimeout TreeWidth UnkillableStepTimeout VSizeFactor WaitTime";
/// The keys of a node's line that are needed to reach that node.
const NODE_KEYS: &str = "NodeName NodeAddr NodeHostname Port";
/// An unknown value of `SelectTypeParameters` is as fatal as an unknown key.
const SELECT_PARAMETERS: &str = "CR_Core CR_Core_Memory CR_CPU CR_CPU_Memory CR_Memory CR_Socket \
    CR_Socket_Memory CR_CORE_DEFAULT_DIST_BLOCK CR_ONE_TASK_PER_CORE CR_PACK_NODES";
/// Each of these keys begins a line that describes one object, and not the whole site.
const OTHER_RECORDS: &str = "DownNodes FrontendName NodeSet PartitionName";

pub(super) struct GuestConfig {
    pub text: String,
    /// slurmd obeys only this user, and looks it up.
    pub slurm_uid: u32,
    pub controllers: Vec<(String, IpAddr)>,
    /// The partitions with `Nodes=ALL`, which Slurm 22.05 reports as a list of today's nodes.
    pub partitions_of_all_nodes: Vec<String>,
}

impl GuestConfig {
    /// Blocks on files and name services.
    pub(super) fn of_this_site() -> Result<Self> {
        let named = std::env::var_os("SLURM_CONF").map(PathBuf::from);
        let found = || USUAL_PLACES.iter().map(PathBuf::from).find(|path| path.exists());
        let path = named.or_else(found);
        Self::read(&path.ok_or_else(|| refused("cannot find slurm.conf: set SLURM_CONF"))?)
    }

    fn read(path: &Path) -> Result<Self> {
        let mut lines = Vec::new();
        flatten(path, path.parent().unwrap_or(path), 0, &mut lines)?;
        let slurm_uid = uid_of(values(&lines, "SlurmUser").last().unwrap_or("root"))?;
        let controllers = controllers(&lines)?;
        let mut text: String = lines.iter().filter_map(|line| for_guest(line)).collect();
        text += &format!(
            "SlurmUser={slurm_uid}\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n\
             SlurmdSpoolDir={ENROLMENT_DIR}/spool\nSlurmdPidFile={ENROLMENT_DIR}/slurmd.pid\n\
             SlurmdLogFile={ENROLMENT_DIR}/slurmd.log\n"
        );
        let partitions_of_all_nodes = partitions_of_all_nodes(&lines);
        Ok(Self { text, slurm_uid, controllers, partitions_of_all_nodes })
    }
}

/// Appends the file's lines, with comments removed, continuations joined and includes followed.
fn flatten(path: &Path, base: &Path, depth: usize, lines: &mut Vec<String>) -> Result<()> {
    if depth > DEEPEST_INCLUDE {
        return Err(refused(format!("{} includes itself", path.display())));
    }
    let bytes = std::fs::read(path)
        .map_err(|error| refused(format!("cannot read {}: {error}", path.display())))?;
    let text = String::from_utf8_lossy(&bytes);
    let mut uncommented = text.lines().map(|line| {
        let comment = line.match_indices('#').find(|(at, _)| !line[..*at].ends_with('\\'));
        line[..comment.map_or(line.len(), |(at, _)| at)].trim_end()
    });
    for line in uncommented.join("\n").replace("\\\n", "").lines() {
        match line.trim().split_once(char::is_whitespace) {
            Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                let cluster = values(lines, "ClusterName").last().unwrap_or("").to_lowercase();
                flatten(&base.join(name.trim().replace("%c", &cluster)), base, depth + 1, lines)?;
            }
            _ if line.trim().is_empty() => {}
            _ => lines.push(line.split('=').map(str::trim).join("=")),
        }
    }
    Ok(())
}

fn values<'a>(lines: &'a [String], key: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs =
        lines.iter().flat_map(|line| line.split_whitespace()).filter_map(|w| w.split_once('='));
    pairs
        .filter(move |(found, _)| found.eq_ignore_ascii_case(key))
        .map(|(_, v)| v.trim_matches('"'))
}

fn partitions_of_all_nodes(lines: &[String]) -> Vec<String> {
    let (mut default_nodes, mut names) = (None, Vec::new());
    for line in lines.chunks(1) {
        let Some(name) = values(line, "PartitionName").next() else { continue };
        let nodes = values(line, "Nodes").last().or(default_nodes);
        if name.eq_ignore_ascii_case("DEFAULT") {
            default_nodes = nodes;
        } else if nodes.is_some_and(|nodes| nodes.eq_ignore_ascii_case("ALL")) {
            names.push(name.into());
        }
    }
    names
}

fn for_guest(line: &str) -> Option<String> {
    let mut quoted = false;
    let settings = line.split(|c: char| {
        quoted ^= c == '"';
        c.is_whitespace() && !quoted
    });
    let mut allowed = KEYS;
    let mut kept = Vec::new();
    for (key, value) in settings.filter_map(|setting| setting.split_once('=')) {
        if is_among(OTHER_RECORDS, key) {
            break;
        } else if key.eq_ignore_ascii_case("NodeName") {
            allowed = NODE_KEYS;
        }
        if is_among(allowed, key) {
            kept.push(format!("{key}={value}"));
        } else if key.eq_ignore_ascii_case("SelectTypeParameters") {
            let known = value.trim_matches('"').split(',');
            let known = known.filter(|it| is_among(SELECT_PARAMETERS, it)).join(",");
            kept.extend((!known.is_empty()).then(|| format!("{key}={known}")));
        }
    }
    (!kept.is_empty()).then(|| kept.join(" ") + "\n")
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|each| each.eq_ignore_ascii_case(word))
}

fn uid_of(user: &str) -> Result<u32> {
    match User::from_name(user) {
        Ok(Some(user)) => Ok(user.uid.as_raw()),
        Ok(None) => {
            user.parse().map_err(|_| refused(format!("SlurmUser `{user}` is unknown here")))
        }
        Err(error) => Err(unanswered(format!("cannot look up SlurmUser `{user}`: {error}"))),
    }
}

/// A guest may have no name server, and reaches no other addresses of the site's.
fn controllers(lines: &[String]) -> Result<Vec<(String, IpAddr)>> {
    let hosts = values(lines, "SlurmctldHost").map(|host| {
        host.split_once('(').map_or(host, |(_, address)| address.trim_end_matches(')'))
    });
    let older = [("ControlAddr", "ControlMachine"), ("BackupAddr", "BackupController")]
        .map(|(address, name)| values(lines, address).chain(values(lines, name)).next());
    let all = hosts.chain(older.into_iter().flatten()).chain(values(lines, "SlurmctldAddr"));
    all.map(|name| {
        let address = crate::resolve::address_for_guests(name)?;
        address.map(|address| (name.into(), address)).ok_or_else(|| {
            refused(format!(
                "the controller `{name}` has no address that a guest can reach: \
                     write SlurmctldHost={name}(ADDRESS) in slurm.conf"
            ))
        })
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> Result<GuestConfig> {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        GuestConfig::read(&directory.path().join("slurm.conf"))
    }

    #[test]
    fn a_guest_gets_one_file_without_the_hosts_programs() {
        let site = "ClusterName=North # ours\r\nSlurmctldHost=head(10.0.0.1)\n\
            prolog = \"/site/a b\" TreeWidth=65533\nSlurmUser=64999\n\nINCLUDE %c.conf\n";
        let nodes = "NodeName=n[1-2] \\\n  NodeAddr=a[1-2]\nTaskPlugin=task/cgroup";
        let config = read(&[("slurm.conf", site), ("north.conf", nodes)]).unwrap();
        let expected = "ClusterName=North\nSlurmctldHost=head(10.0.0.1)\nTreeWidth=65533\n\
            NodeName=n[1-2] NodeAddr=a[1-2]\nSlurmUser=64999\nProctrackType=";
        assert!(config.text.starts_with(expected), "{}", config.text);
    }

    #[test]
    fn a_guest_gets_no_password_and_nothing_that_an_older_slurm_would_stop_at() {
        let site = "JobCompPass=secret\nAccountingStoragePass=secret KillWait=9\nNextYears=yes\n\
            SelectTypeParameters=CR_Core_Memory,LL_SHARED_GRES\nMailProg=\"/a Port=1\"\n\
            NodeName=g1 RestrictedCoresPerGPU=2 Port=7000\n\
            PartitionName=p Nodes=g1 PowerDownOnIdle=YES SelectTypeParameters=CR_Socket";
        let text = read(&[("slurm.conf", site)]).unwrap().text;
        let expected =
            "KillWait=9\nSelectTypeParameters=CR_Core_Memory\nNodeName=g1 Port=7000\nSlurmUser=0\n";
        assert!(text.starts_with(expected), "{text}");
    }

    #[test]
    fn a_partition_has_all_nodes_by_its_own_line_or_by_the_default() {
        let site = "PartitionName=own nodes=all\nPartitionName=none\n\
            PartitionName=DEFAULT Nodes=ALL\nPartitionName=listed Nodes=n1\nPartitionName=heir";
        assert_eq!(read(&[("slurm.conf", site)]).unwrap().partitions_of_all_nodes, ["own", "heir"]);
    }

    #[test]
    fn a_configuration_that_cannot_serve_a_guest_is_refused_with_the_cause() {
        for (text, cause) in [
            ("Include slurm.conf", "includes itself"),
            ("Include nodes.conf", "nodes.conf"),
            ("SlurmctldHost=localhost", "SlurmctldHost=localhost(ADDRESS)"),
        ] {
            let error = read(&[("slurm.conf", text)]).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
