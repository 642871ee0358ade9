//! What a Slurm's configuration lacks, with the lines that would give it.

use itertools::Itertools;
use topcluster_doctor::Report;

use super::guest_config::GuestConfig;
use super::hostlist;
use super::inventory::{self, GUEST_FEATURE, Node, field};
use super::settings::SlurmSettings;
use crate::commands::Client;
use crate::error::Result;
use crate::sudo;

/// The first release with dynamic nodes and overlapping steps.
const OLDEST_RELEASE: &str = "22.05";
/// From this release on, dynamic nodes work whatever `TreeWidth` is.
const ANY_TREE_WIDTH: &str = "23.11";
/// The master must see a placeholder's end before Slurm forgets it, even after a restart.
const LEAST_JOB_AGE_S: u64 = 60;
const GUEST_ROOM: usize = 1024;

struct Cluster {
    config: String,
    partitions: String,
    nodes: Vec<Node>,
}

pub(super) async fn examine(client: &Client, settings: &SlurmSettings, report: &mut Report) {
    let cluster = match Cluster::read(client).await {
        Ok(cluster) => cluster,
        Err(error) => {
            let fix =
                "# With the master's PATH and SLURM_CONF, this must work:\nscontrol show config";
            return report.fail("scheduler", error, fix);
        }
    };
    cluster.release(report);
    cluster.listed_partitions(&settings.partitions, report);
    cluster.closed_hosts(&settings.partitions, report);
    cluster.placeholders(report);
    cluster.plugin(client, report).await;
    sudo::examine(client, &["sbatch", "scancel", "scontrol"], report).await;
    let Some(partition) = &settings.virtual_partition else {
        let how = format!(
            "{}\n# In master.toml, under [scheduler]:\nvirtual_partition = \"virtual\"",
            in_slurm_conf(&cluster.lines_for_guests("virtual"))
        );
        return report.off("guests", "none join Slurm, so `registered` images run `direct`", how);
    };
    cluster.guests(partition, report);
    cluster.guests_partition(partition, report);
    report.otherwise_ok("guests", format!("can join Slurm, in `{partition}`"));
    cluster.accounting(client, settings, report).await;
}

fn in_slurm_conf(lines: &[String]) -> String {
    if lines.is_empty() {
        return "# slurm.conf needs no change".into();
    }
    format!("# In slurm.conf, then restart slurmctld and every slurmd:\n{}", lines.join("\n"))
}

impl Cluster {
    async fn read(client: &Client) -> Result<Self> {
        let config = inventory::config(client).await?;
        let partitions = inventory::show(client, "partitions").await?;
        Ok(Self { config, partitions, nodes: inventory::nodes(client).await? })
    }

    fn setting(&self, key: &str) -> &str {
        inventory::setting(&self.config, key)
    }

    fn number(&self, key: &str) -> u64 {
        self.setting(key).split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    fn partition(&self, name: &str) -> Option<&str> {
        self.partitions.lines().find(|line| field(line, "PartitionName") == Some(name))
    }

    fn release(&self, report: &mut Report) {
        let (version, name) = (self.setting("SLURM_VERSION"), self.setting("ClusterName"));
        match version >= OLDEST_RELEASE {
            true => report.ok("scheduler", format!("Slurm {version}, cluster `{name}`")),
            false => report.fail(
                "scheduler",
                format!("Slurm {version} is too old"),
                format!("# Upgrade to {OLDEST_RELEASE} or later"),
            ),
        }
    }

    async fn plugin(&self, client: &Client, report: &mut Report) {
        let help = client.call("sbatch").args(["--help"]).run().await.unwrap_or_default();
        if help.contains("--os=") {
            return report.ok("plug-in", "sbatch takes --os and --app");
        }
        let release = self.setting("SLURM_VERSION").split('.').take(2).join(".");
        let how = format!(
            "# Install topcluster-slurm on login nodes and hosts, and add to plugstack.conf:\n\
             optional /usr/lib/topcluster/spank-{release}.so master=https://MASTER:7410 ca=CERTIFICATE"
        );
        report.off("plug-in", "sbatch takes no --os; `topcluster exec` works without it", how);
    }

    fn listed_partitions(&self, listed: &[String], report: &mut Report) {
        let is_in = |node: &Node, name| !node.is_guest && node.partitions.contains(name);
        for name in listed {
            let correct =
                "# Correct `partitions` in master.toml. These are Slurm's:\nsinfo --summarize";
            let Some(line) = self.partition(name) else {
                report.fail("partitions", format!("Slurm has no `{name}`"), correct);
                continue;
            };
            for (key, wanted) in [("State", "UP"), ("RootOnly", "NO"), ("ReqResv", "NO")] {
                if let Some(found) = field(line, key).filter(|found| *found != wanted) {
                    let fix = format!("scontrol update PartitionName={name} {key}={wanted}");
                    report.fail("partitions", format!("`{name}` has {key}={found}"), fix);
                }
            }
            if !self.nodes.iter().any(|node| is_in(node, name)) {
                report.fail("partitions", format!("`{name}` has no host"), correct);
            }
        }
        let hosts = self.nodes.iter().filter(|node| listed.iter().any(|name| is_in(node, name)));
        let sizeless = hosts.clone().filter(|host| host.memory_mib <= 1).map(|it| it.name.as_str());
        let sizeless = hostlist::compress(sizeless);
        if !sizeless.is_empty() {
            report.fail(
                "partitions",
                format!("Slurm knows of no memory on {sizeless}, so no VM fits there"),
                "# Add RealMemory to their NodeName lines in slurm.conf. On a host, this prints it:\nslurmd -C",
            );
        }
        let names = listed.join(", ");
        report.otherwise_ok("partitions", format!("{names}, on {} hosts", hosts.count()));
    }

    fn closed_hosts(&self, listed: &[String], report: &mut Report) {
        let hosts = inventory::hosts(&self.nodes, listed);
        let closed = hosts.into_iter().filter_map(|host| Some((host.closed?, host.name)));
        for (reason, names) in closed.into_group_map().into_iter().sorted() {
            let names = hostlist::compress(names.iter().map(String::as_str));
            let fix =
                format!("# Once the cause is gone:\nscontrol update NodeName={names} State=RESUME");
            report.warn("hosts", format!("Slurm starts no job on {names} ({reason})"), fix);
        }
    }

    fn placeholders(&self, report: &mut Report) {
        let age = self.number("MinJobAge");
        if (1..LEAST_JOB_AGE_S).contains(&age) {
            let detail =
                format!("Slurm forgets a job {age} s after its end, which the master may miss");
            report.warn("holds", detail, in_slurm_conf(&["MinJobAge=300".into()]));
        }
        if self.setting("PrivateData").contains("jobs") && !nix::unistd::geteuid().is_root() {
            let user = crate::owner::own_name();
            report.warn(
                "holds",
                "PrivateData hides placeholders from a master that is not an operator, and it would take them for lost",
                format!("sacctmgr -i modify user {user} set AdminLevel=Operator"),
            );
        }
        if !["affinity", "cgroup"].iter().any(|it| self.setting("TaskPlugin").contains(it)) {
            let detail = "Slurm binds no job to cores, so VMs are not pinned either";
            report.off("pinning", detail, in_slurm_conf(&["TaskPlugin=task/affinity".into()]));
        }
        report.otherwise_ok("holds", "the master can follow its placeholders");
    }

    /// The lines that guests need and that `slurm.conf` does not have yet.
    fn lines_for_guests(&self, partition: &str) -> Vec<String> {
        let hosts = self.nodes.iter().filter(|node| !node.is_guest).count();
        let is_narrow =
            self.setting("SLURM_VERSION") < ANY_TREE_WIDTH && self.number("TreeWidth") < 65533;
        // A guest is under no switch.
        let topology = self.setting("TopologyParam").replace("(null)", "");
        let is_switched = self.setting("TopologyPlugin") == "topology/tree"
            && !topology.to_lowercase().contains("topooptional");
        let topology = if topology.is_empty() { topology } else { topology + "," };
        let is_other_selector = self.setting("SelectType") != "select/cons_tres";
        let is_full = self.number("MaxNodeCount") <= hosts as u64;
        let is_absent = self.partition(partition).is_none();
        let lines = [
            (is_other_selector, "SelectType=select/cons_tres".into()),
            (is_full, format!("MaxNodeCount={}", hosts + GUEST_ROOM)),
            (is_switched, format!("TopologyParam={topology}TopoOptional")),
            (is_narrow, "TreeWidth=65533".into()),
            (is_absent, format!("NodeSet=guests Feature={GUEST_FEATURE}")),
            (
                is_absent,
                format!(
                    "PartitionName={partition} Nodes=guests ReqResv=YES MaxTime=UNLIMITED \
                     TRESBillingWeights=CPU=0"
                ),
            ),
        ];
        lines.into_iter().filter_map(|(is_missing, line)| is_missing.then_some(line)).collect()
    }

    fn guests(&self, partition: &str, report: &mut Report) {
        let without =
            "# Or let every image run `direct`: remove `virtual_partition` from master.toml";
        let missing = self.lines_for_guests(partition);
        if !missing.is_empty() {
            report.fail("guests", "cannot join as dynamic nodes", in_slurm_conf(&missing));
        }
        if !nix::unistd::geteuid().is_root() {
            let fix = format!("# Run the master as root\n{without}");
            report.fail("guests", "only root can give them a job", fix);
        }
        if self.setting("AuthType") != "auth/munge" {
            let fix = format!("{}\n{without}", in_slurm_conf(&["AuthType=auth/munge".into()]));
            report.fail("guests", "they authenticate only with MUNGE", fix);
        }
        let lookalikes = self.nodes.iter().filter(|node| node.is_guest && !node.is("DYNAMIC_NORM"));
        let lookalikes = hostlist::compress(lookalikes.map(|node| node.name.as_str()));
        if !lookalikes.is_empty() {
            let fix = format!("# In slurm.conf, take the feature `{GUEST_FEATURE}` off them");
            report.fail("guests", format!("the hosts {lookalikes} would be taken for guests"), fix);
        }
        let config = match GuestConfig::of_this_site() {
            Ok(config) => config,
            Err(error) => return report.fail("guests", error, without),
        };
        for name in config.partitions_of_all_nodes {
            let fix = format!("# In slurm.conf, list the hosts of `{name}` in place of Nodes=ALL");
            report.fail("guests", format!("they would also be in `{name}`, open to any job"), fix);
        }
    }

    fn guests_partition(&self, name: &str, report: &mut Report) {
        let Some(line) = self.partition(name) else { return };
        let wanted =
            [("State", "UP"), ("ReqResv", "YES"), ("RootOnly", "NO"), ("MaxTime", "UNLIMITED")];
        for (key, wanted) in wanted {
            if let Some(found) = field(line, key).filter(|found| *found != wanted) {
                let fix = format!(
                    "# And the same in slurm.conf:\nscontrol update PartitionName={name} {key}={wanted}"
                );
                report.fail("guests", format!("`{name}` has {key}={found}"), fix);
            }
        }
        if field(line, "TRESBillingWeights").is_none() {
            let fix =
                format!("# In slurm.conf, add to the line of `{name}`:\nTRESBillingWeights=CPU=0");
            report.warn("guests", "an inner job is billed as well as its placeholder", fix);
        }
    }

    async fn accounting(&self, client: &Client, settings: &SlurmSettings, report: &mut Report) {
        if !self.setting("AccountingStorageType").ends_with("slurmdbd") {
            return;
        }
        let name = settings.guest_account.as_deref().unwrap_or("topcluster");
        let create = format!(
            "sacctmgr -i add qos {name} UsageFactor=0
            sacctmgr -i add account {name} QOS={name} DefaultQOS={name}"
        );
        if settings.guest_account.is_none() {
            return report.warn(
                "accounting",
                "an inner job runs in its owner's account, and counts against the limits there",
                format!(
                    "{create}\n# In master.toml, under [scheduler]:\nguest_account = \"{name}\""
                ),
            );
        }
        let show = ["--noheader", "--parsable2", "show", "account", name];
        match client.call("sacctmgr").args(show).run().await {
            Ok(shown) if shown.is_empty() => {
                report.fail("accounting", format!("there is no account `{name}`"), create);
            }
            Ok(_) => report.ok("accounting", format!("inner jobs run in the account `{name}`")),
            Err(error) => {
                report.fail("accounting", error, "# This must work:\nsacctmgr show account")
            }
        }
    }
}
