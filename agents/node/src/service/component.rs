//! One component on this node: its two ports, and as many instances as it is assigned.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use topcluster_model::service::{Assigned, Observed, Program, Usage};

use super::instance::{Failures, Instance};
use super::proxy::{Proxy, Reach};
use super::shared::Shared;
use super::usage::Sample;
use crate::error::{Cannot, Doing};
use crate::sync::lock;

pub(super) struct Component {
    pub(super) program: Arc<Program>,
    proxy: Arc<Proxy>,
    public: SocketAddr,
    pub(super) private: SocketAddr,
    instances: Vec<oneshot::Sender<()>>,
    tasks: JoinSet<()>,
    failures: Arc<Mutex<Failures>>,
    usage: Option<Usage>,
}

impl Component {
    pub(super) fn open(program: Program, address: IpAddr) -> Result<Self, Cannot> {
        let proxy = Arc::<Proxy>::default();
        let listen = |address: IpAddr, reach| {
            let listening = proxy.listen((address, 0).into(), reach);
            listening.doing(format_args!("listen on {address} for `{}`", program.name))
        };
        Ok(Self {
            public: listen(address, Reach::ThisNode)?,
            private: listen(Ipv4Addr::LOCALHOST.into(), Reach::AnyNode)?,
            program: Arc::new(program),
            proxy,
            instances: Vec::new(),
            tasks: JoinSet::new(),
            failures: Arc::default(),
            usage: None,
        })
    }

    pub(super) fn apply(&mut self, assigned: Assigned, shared: &Arc<Shared>) {
        self.claim_port();
        self.proxy.set_peers(assigned.peers);
        self.instances.truncate(assigned.instances as usize);
        while self.tasks.try_join_next().is_some() {}
        for number in self.instances.len()..assigned.instances as usize {
            let (wanted, unwanted) = oneshot::channel();
            let instance = Instance {
                number,
                program: self.program.clone(),
                proxy: self.proxy.clone(),
                failures: self.failures.clone(),
                shared: shared.clone(),
            };
            self.tasks.spawn(instance.keep_running(unwanted));
            self.instances.push(wanted);
        }
    }

    /// The replaced node may still have the fixed port. A random port serves until it is free.
    fn claim_port(&mut self) {
        let Some(port) = self.program.port.filter(|port| *port != self.public.port()) else {
            return;
        };
        match self.proxy.listen((self.public.ip(), port).into(), Reach::ThisNode) {
            Ok(address) => self.public = address,
            Err(cause) => {
                let reason = || format!("cannot listen on port {port}: {cause}");
                lock(&self.failures).last.get_or_insert_with(reason);
            }
        }
    }

    pub(super) fn measure(&mut self, sample: &Sample) {
        self.usage = sample.mean(&self.proxy.sessions(), self.proxy.take_bytes());
    }

    pub(super) fn observe(&self) -> Observed {
        let failures = lock(&self.failures);
        Observed {
            port: self.public.port(),
            healthy: self.proxy.sessions().len() as u32,
            restarts: failures.count,
            last_failure: failures.last.clone(),
            usage: self.usage,
        }
    }

    pub(super) async fn stop(mut self) {
        self.instances.clear();
        self.tasks.join_all().await;
    }
}
