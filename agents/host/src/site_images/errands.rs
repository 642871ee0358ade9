//! Copies or probes one revision at a time, as the master's plan says.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use topcluster_model::BaseImage;
use topcluster_protocol::guest::ImageManifest;
use topcluster_protocol::host::Accelerator;
use topcluster_protocol::site_image::{Errand, ErrandKind, ImagePlan, Outcome, Stock};
use topcluster_protocol::tls::Credential;

use super::stock::Holdings;
use crate::accelerator;
use crate::agent_disk::AgentDisk;
use crate::hypervisor::Hypervisor;
use crate::vm::{self, VmError};

pub(crate) struct Errands {
    host: Arc<Hypervisor>,
    credential: Credential,
    /// The latest errand that was begun, and how it has ended.
    latest: Option<(Errand, Option<Outcome>)>,
    work: JoinSet<Outcome>,
}

/// What a host needs to boot an image.
pub(crate) struct Prober {
    pub(crate) agent_disk: AgentDisk,
    pub(crate) qemu_version: u32,
    /// Absent until the host has booted one.
    pub(crate) accelerator: Option<Accelerator>,
}

impl Errands {
    pub(crate) fn new(host: Arc<Hypervisor>, credential: Credential) -> Self {
        Self { host, credential, latest: None, work: JoinSet::new() }
    }

    /// Returns when the errand under way has ended. It may be cancelled.
    pub(crate) async fn finish(&mut self) {
        let Some(ended) = self.work.join_next().await else { return std::future::pending().await };
        if let Some((_, outcome)) = &mut self.latest {
            *outcome = Some(ended.unwrap_or_else(|error| Outcome::HostFault(error.to_string())));
        }
    }

    pub(crate) fn report_in(&self, stock: &mut Stock) {
        match &self.latest {
            Some((errand, Some(outcome))) => {
                stock.outcome = Some((errand.clone(), outcome.clone()))
            }
            Some((errand, None)) => {
                stock.copied_bytes = self.host.image_copies().copied_bytes(&errand.image);
            }
            None => {}
        }
    }

    pub(crate) fn follow(&mut self, plan: &ImagePlan, holdings: &Holdings, prober: Option<Prober>) {
        match &self.latest {
            Some((latest, _)) if Some(latest) == plan.errand.as_ref() => return,
            // A probe that was cut short would leave its domain behind.
            Some((Errand { kind: ErrandKind::Probe { .. }, .. }, None)) => return,
            _ => (self.latest, self.work) = (None, JoinSet::new()),
        }
        let Some(errand) = &plan.errand else { return };
        let local = holdings.whole.iter().find(|it| it.revision.is(&errand.image));
        let planned = plan.revisions().find(|it| it.is(&errand.image)).cloned();
        let (host, BaseImage { name, build }) = (self.host.clone(), errand.image.clone());
        let outcome = match (errand.kind, local, planned, prober) {
            // It has turned up in a directory that others share.
            (ErrandKind::Copy { .. }, Some(_), ..) => Some(Outcome::Done),
            (ErrandKind::Copy { from }, None, Some(revision), _) => {
                let (copies, credential) = (host.image_copies(), self.credential.clone());
                let done_bytes = copies.copied_bytes(&errand.image);
                tracing::info!(%from, done_bytes, "copying revision {build} of {name}");
                self.work.spawn(async move {
                    let Err(error) = copies.fetch(revision, from, &credential).await else {
                        return Outcome::Done;
                    };
                    tracing::warn!(%from, "cannot copy revision {build} of {name}: {error}");
                    let outcome = if error.is_the_sources() {
                        Outcome::BadSource
                    } else {
                        Outcome::HostFault
                    };
                    outcome(error.to_string())
                });
                None
            }
            (ErrandKind::Probe { boot_timeout }, Some(local), _, Some(prober)) => {
                let offered = &holdings.offered;
                let proven = offered.get(&*name).or(offered.values().next()).cloned();
                tracing::info!("probing revision {build} of {name}");
                self.work.spawn(prober.judge(host, local.manifest(), proven, boot_timeout));
                None
            }
            (ErrandKind::Probe { .. }, Some(_), _, None) => {
                Some(Outcome::HostFault("it cannot start VMs; see `topcluster doctor`".into()))
            }
            _ => Some(Outcome::HostFault("it no longer has the revision".into())),
        };
        self.latest = Some((errand.clone(), outcome));
    }
}

impl Prober {
    /// A host that cannot boot an image that is in use either proves nothing against the new one.
    async fn judge(
        self,
        host: Arc<Hypervisor>,
        image: ImageManifest,
        proven: Option<ImageManifest>,
        timeout: Duration,
    ) -> Outcome {
        let Err(error) = self.boot(&host, &image, timeout).await else { return Outcome::Done };
        tracing::warn!("revision {} does not boot: {error}", image.revision);
        let control = match (&error, &proven) {
            (VmError::Probe(cause, _), _) if matches!(**cause, VmError::File(_)) => {
                return Outcome::HostFault(error.to_string());
            }
            (VmError::Probe(..), Some(proven)) => self.boot(&host, proven, timeout).await,
            (VmError::Probe(..), None) => {
                host.libvirt.version().await.map(drop).map_err(Into::into)
            }
            _ => return Outcome::HostFault(error.to_string()),
        };
        match control {
            Ok(()) => Outcome::DoesNotBoot(error.to_string()),
            Err(error) => Outcome::HostFault(format!("it boots no other image either: {error}")),
        }
    }

    async fn boot(
        &self,
        host: &Hypervisor,
        image: &ImageManifest,
        timeout: Duration,
    ) -> Result<(), VmError> {
        let accelerator = match self.accelerator {
            Some(accelerator) => accelerator,
            None => accelerator::choose(host, image, &self.agent_disk, self.qemu_version).await?,
        };
        vm::probe(host, image, &self.agent_disk, accelerator, timeout).await
    }
}
