//! A copy of one of TopCluster's VMs, run with `virsh`, `scontrol` and `sbatch` alone.
//!
//! The guest has no ssh server, so its agent stands in for one: it sets the clock and starts
//! `munged` and `slurmd`.

use std::fs;
use std::net::Ipv4Addr;
use std::time::SystemTime;

use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::runtime::Runtime;
use topcluster_protocol::guest::{Account, Binding, GuestToHost, HostToGuest, Network, Tenant};
use topcluster_protocol::node::{FileSource, NodeOrder, NodeReport};
use topcluster_protocol::{Link, serial_link};
use topcluster_schedulers::{GuestNode, Scheduler, Slurm, SlurmSettings};

use crate::stopwatch::{Stopwatch, sh};

/// Outside every host's range. Only one of these guests runs at a time.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 200, 10);

pub(crate) struct Guest {
    name: String,
    dir: String,
    port: Option<Link<UnixStream, GuestToHost, HostToGuest>>,
    runtime: Runtime,
    binds: u64,
}

impl Guest {
    pub(crate) fn like(model: &str) -> Self {
        let number = model.rsplit_once("-vm").unwrap().1;
        let models_dir = format!("/var/lib/topcluster-host/host1/vms/{number}");
        let (name, dir) = (format!("hand{number}"), format!("/var/lib/topcluster-host/{number}"));
        sh(&format!(
            "mkdir {dir}; cd {dir}; cp {models_dir}/agent.tar {models_dir}/keys.raw .
            base=$(qemu-img info -U {models_dir}/disk.qcow2 | sed -n 's/^backing file: //p')
            qemu-img create -q -f qcow2 -F qcow2 -b $base empty.qcow2; cp empty.qcow2 disk.qcow2
            virsh dumpxml --migratable {model} | sed 's|{models_dir}|{dir}|; s|>{model}<|>{name}<|' |
                grep -vE \"<uuid|<mac |topcluster:|<target dev='[^']*'/>\" >domain.xml"
        ));
        Self { name, dir, port: None, binds: 0, runtime: Runtime::new().unwrap() }
    }

    pub(crate) fn create(&mut self) {
        sh(&format!("exec virsh create {}/domain.xml", self.dir));
        self.connect();
        self.hear(&GuestToHost::Booted);
        self.bind(None);
    }

    pub(crate) fn restore(&mut self) {
        sh(&format!("exec virsh restore --running {}/memory", self.dir));
        self.connect();
        self.bind(None);
    }

    pub(crate) fn resume(&self) {
        sh(&format!("exec virsh resume {}", self.name));
    }

    pub(crate) fn save(&self) {
        sh(&format!("virsh suspend {0}; virsh save {0} {1}/memory", self.name, self.dir));
    }

    pub(crate) fn destroy(&self) {
        sh(&format!("virsh destroy {}; cd {}; cp empty.qcow2 disk.qcow2", self.name, self.dir));
    }

    pub(crate) fn register_and_run(&mut self, stopwatch: &Stopwatch, payload: &[String]) {
        let groups = vec![("alice".into(), 61001)];
        let owner = Account { name: "alice".into(), uid: 61001, groups, home: "/home/a".into() };
        let node = "1.1".parse::<topcluster_model::AttemptId>().unwrap().node(0);
        self.bind(Some(Tenant { node, owner, shares: None, root: false }));

        let name = self.name.clone();
        let node =
            GuestNode { name: name.clone(), address: ADDRESS.into(), cores: 1, memory_mib: 256 };
        let slurm = Slurm::new(SlurmSettings::new("hand".into(), Vec::new(), None));
        let mut enrolment = self.runtime.block_on(slurm.enrolment(&node)).unwrap();
        for file in &mut enrolment.files {
            if let FileSource::OnHost(path) = &file.source {
                file.source = FileSource::Contents(fs::read(path).unwrap().into());
            }
        }
        self.say(HostToGuest::Order(NodeOrder::Join(enrolment)));
        self.hear(&GuestToHost::Report(NodeReport::Joined));
        sh(&format!(
            "until scontrol show node {name} | grep -q 'State=IDLE+DYNAMIC_NORM '; do sleep 0.02; done
            scontrol create reservation ReservationName={name} PartitionName=virtual \
                Nodes={name} Users=alice StartTime=now Duration=infinite
            sbatch --uid=alice --gid=alice --partition=virtual --reservation={name} --mem=0 \
                --chdir=/ --output=/dev/null --wrap 'exec {}'",
            payload.join(" ")
        ));
        stopwatch.await_payload();
    }

    pub(crate) fn unregister_and_pause(&mut self) {
        sh(&format!(
            "while squeue --noheader --partition=virtual | grep -q .; do sleep 0.1; done
            scontrol delete ReservationName={0}; scontrol delete NodeName={0}",
            self.name
        ));
        self.say(HostToGuest::Wipe);
        self.hear(&GuestToHost::Wiped);
        sh(&format!("virsh suspend {}", self.name));
    }

    fn connect(&mut self) {
        let port = self.runtime.block_on(UnixStream::connect(format!("{}/agent.sock", self.dir)));
        self.port = Some(serial_link(port.unwrap()));
    }

    fn bind(&mut self, tenant: Option<Tenant>) {
        let network = Network {
            address: ADDRESS,
            prefix_length: 16,
            gateway: None,
            name_servers: vec![],
            search: vec![],
            mtu: None,
            mac: None,
        };
        self.binds += 1;
        self.say(HostToGuest::Bind(Box::new(Binding {
            nonce: self.binds,
            hostname: self.name.clone(),
            now: SystemTime::now(),
            seed: [1; 32],
            network: Some(network),
            size: None,
            tenant,
        })));
        self.hear(&GuestToHost::Bound { nonce: self.binds });
    }

    fn say(&mut self, message: HostToGuest) {
        self.runtime.block_on(self.port.as_mut().unwrap().send(message)).unwrap();
    }

    fn hear(&mut self, expected: &GuestToHost) {
        loop {
            match self.runtime.block_on(self.port.as_mut().unwrap().next()).unwrap().unwrap() {
                message if message == *expected => return,
                message => assert_eq!(message, GuestToHost::Heartbeat),
            }
        }
    }
}
