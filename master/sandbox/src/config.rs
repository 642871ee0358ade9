//! The daemons' configuration and keys. Keys are kept; the rest is written anew at every start.

use toml::{Table, Value, toml};
use topcluster_protocol::tls::Credential;

use super::accounts::{BUILDER, QEMU};
use super::cgroups::Membership;
use super::error::{Result, SandboxError};
use super::layout::{
    self, CACHE, FRONT, HOST_STATE, MASTER_SOCKET, MASTER_STATE, PREFIX, PROGRAMS, SLURM_STATE,
    SandboxDir,
};
use super::network::{
    self, AGENT_PORT, FRONT_ADDRESS, PREFIX_LENGTH, SLURMCTLD_PORT, STANDBY_ADDRESS,
};
use super::programs::PLUGIN;
use super::settings::{Host, Settings};
use super::{images, pbs};

const CREDENTIAL: &str = "/etc/topcluster/agents.pem";
const HOST_SOCKET: &str = "/run/topcluster/host.sock";

const LIBVIRTD: &str = r#"auth_unix_ro = "none"
auth_unix_rw = "none"
unix_sock_ro_perms = "0700"
unix_sock_rw_perms = "0700"
"#;

const QUICK: &str = "SchedulerParameters=batch_sched_delay=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none";

const REALISTIC: &str = "ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/cgroup
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=front
AccountingStorageEnforce=associations,limits,qos";

pub(super) fn write(dir: &SandboxDir, settings: &Settings) -> Result<()> {
    let file = |name: &str, text: &str| layout::write(dir.etc(name), 0o644, text);
    file("topcluster/master.toml", &master(settings)?.to_string())?;
    for each in settings.hosts() {
        file(&format!("topcluster/{}.toml", each.name), &host(&each, settings).to_string())?;
    }
    file("slurm/slurm.conf", &slurm(settings))?;
    file("slurm/cgroup.conf", &cgroup(settings)?)?;
    let plugin = format!("optional {PROGRAMS}/{PLUGIN} command={PROGRAMS}/topcluster\n");
    file("slurm/plugstack.conf", if settings.bare { "" } else { &plugin })?;
    file("topcluster/slurmd.sh", include_str!("slurmd.sh"))?;
    if settings.realistic {
        let conf = format!(
            "DbdHost={FRONT}\nSlurmUser=root\nPidFile=/run/slurmdbd.pid\n\
             StorageType=accounting_storage/mysql\nStorageUser=root\n"
        );
        layout::write(dir.etc("slurm/slurmdbd.conf"), 0o600, conf)?;
        file("topcluster/accounting.sh", include_str!("accounting.sh"))?;
    }
    if settings.pbs.is_some() {
        file("topcluster/pbs.sh", &pbs::script(settings))?;
    }
    file("libvirt/libvirtd.conf", LIBVIRTD)?;
    file("libvirt/qemu.conf", &qemu())?;

    let munge_key = dir.etc("munge/munge.key");
    if !munge_key.exists() {
        layout::write(munge_key, 0o600, secret()?)?;
    }
    let credential = dir.etc("topcluster/agents.pem");
    if !credential.exists() {
        Credential::create(&credential)?;
    }
    Ok(())
}

pub(super) fn secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(SandboxError::Random)?;
    Ok(hex::encode(bytes))
}

/// Guests get a copy, so what slurmd reads names nothing that a plain Debian lacks. The default
/// memory is the partition's, because a guest may have less.
fn slurm(settings: &Settings) -> String {
    let node = |Host { name, number, spec }| {
        let address = network::host_address(number);
        let (cores, memory) = (spec.cores(), spec.memory_mib());
        format!(
            "NodeName={name} NodeAddr={address} Sockets=1 CoresPerSocket={cores} \
             ThreadsPerCore=1 RealMemory={memory}\n"
        )
    };
    let nodes: String = settings.hosts().map(node).collect();
    let names = settings.hosts().map(|host| host.name).collect::<Vec<_>>().join(",");
    let (policy, memory_per_cpu) = if settings.realistic { (REALISTIC, 512) } else { (QUICK, 256) };
    format!(
        "ClusterName=sandbox
SlurmctldHost={FRONT}({FRONT_ADDRESS})
SlurmctldPort={SLURMCTLD_PORT}
SlurmUser=root
AuthType=auth/munge
StateSaveLocation={SLURM_STATE}
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdSpoolDir=/var/spool/slurmd
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
{policy}
MpiDefault=none
JobCompType=jobcomp/filetxt
JobCompLoc=/var/log/slurm-jobs.log
MailProg=/bin/true
ReturnToService=2
MaxNodeCount=1024
TreeWidth=65533
{nodes}NodeSet=guests Feature=topcluster
PartitionName=batch Nodes={names} Default=YES DefMemPerCPU={memory_per_cpu}
PartitionName=virtual Nodes=guests ReqResv=YES TRESBillingWeights=CPU=0
"
    )
}

fn cgroup(settings: &Settings) -> Result<String> {
    if !settings.realistic {
        // slurmd insists on a cgroup plugin. This one does nothing until another plugin asks it to.
        return Ok("CgroupPlugin=cgroup/v1\n".into());
    }
    let plugin = match Membership::of_this_process()? {
        Membership::V1(_) => "CgroupPlugin=cgroup/v1",
        Membership::V2(_) => "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes",
    };
    Ok(format!("{plugin}\nConstrainCores=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n"))
}

/// There is no systemd, virtlogd or cgroup to use, but QEMU is unprivileged, as on a real host.
fn qemu() -> String {
    let user = QEMU.name;
    format!(
        r#"user = "{user}"
group = "{user}"
remember_owner = 0
security_driver = "none"
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
"#
    )
}

fn master(settings: &Settings) -> Result<Table> {
    let mut table = toml! {
        name = "sandbox"
        state_dir = MASTER_STATE
        socket = MASTER_SOCKET
        admins = ["root"]
        service_account = (BUILDER.name)

        [agents]
        listen = (format!("{FRONT_ADDRESS}:{AGENT_PORT}"))
        credential = CREDENTIAL
        node_agent = (format!("{PROGRAMS}/topcluster-node"))
        host_socket = HOST_SOCKET

        [scheduler]
        kind = "slurm"
        partitions = ["batch"]
        virtual_partition = "virtual"

        [applications]
        prefix = PREFIX

        [vms]
        default_memory_per_core_mib = 256
        guest_overhead_mib = 128
        boot_timeout = "2m"
        heartbeat_grace = "30s"

        [pool]
        paused_memory_mib = 2048
        disk_mib = 8192
        max_vms = 4
    };
    if settings.pbs.is_some() {
        table.extend(toml! {
            [scheduler]
            kind = "pbs"
            queues = ["batch"]
            register_guests = true
        });
    }
    if let (true, Some(Value::Table(scheduler))) = (settings.realistic, table.get_mut("scheduler"))
    {
        scheduler.insert("guest_account".into(), "topcluster".into());
    }
    if let (true, Some(Value::Table(agents))) = (settings.standby, table.get_mut("agents")) {
        agents.insert("listen".into(), format!("0.0.0.0:{AGENT_PORT}").into());
        table.insert("masters".into(), masters(settings));
    }
    settings.overrides.iter().try_for_each(|each| each.apply(&mut table))?;
    Ok(table)
}

fn masters(settings: &Settings) -> Value {
    let [front, standby] = [FRONT_ADDRESS, STANDBY_ADDRESS].map(|it| format!("{it}:{AGENT_PORT}"));
    if settings.standby { vec![front, standby].into() } else { front.into() }
}

fn host(host: &Host, settings: &Settings) -> Table {
    let guests = network::guest_addresses(host.number);
    let mut table = toml! {
        name = (host.name.as_str())
        master = (masters(settings))
        credential = CREDENTIAL
        socket = HOST_SOCKET
        state_dir = (format!("{HOST_STATE}/{}", host.name))
        node_agent = (format!("{PROGRAMS}/topcluster-node"))

        [applications]
        prefix = PREFIX
        build_account = (BUILDER.name)
        preinstalled = (host.spec.preinstalled.clone())

        [vms]
        libvirt = "qemu:///system"
        images = (images::directory_of(host, settings))
        accelerator = "auto"
        probe_memory = (format!("{CACHE}/accelerator.json"))
    };
    if let (false, Some(Value::Table(vms))) = (settings.no_bridge, table.get_mut("vms")) {
        vms.extend(toml! {
            bridge = (network::bridge(host.spec.delay_ms))
            first_address = (guests.start().to_string())
            last_address = (guests.end().to_string())
            prefix_length = PREFIX_LENGTH
        });
    }
    table.extend(host.spec.os.clone().map(|os| ("os".to_owned(), os.into())));
    table
}
