//! How the site's images get to its hosts, and leave them.
//!
//! ```text
//! holder --- Stock ----> master    what it has, and how its errand went
//! holder <-- ImagePlan - master    what to offer, what to do next and what to delete
//! ```
//!
//! A holder is a host or the master's machine. Each message replaces the one before it. An agent
//! gets no plan unless its hello has a stock, and sends no other stock until it has had a plan, so
//! either end may be of a release that knows neither.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::{BaseImage, Name};

use crate::guest::ImageManifest;

/// One build of an image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub name: Name,
    /// As it was written, with paths that are relative to the image's directory.
    pub manifest: ImageManifest,
    /// Of the manifest's files, in bytes.
    pub sizes: Vec<u64>,
    /// When it was built, since the epoch.
    pub made: Duration,
    /// When its manifest was last written, since the epoch.
    pub edited: Duration,
}

impl Revision {
    pub fn id(&self) -> BaseImage {
        BaseImage::new(&self.name, &self.manifest.revision)
    }

    pub fn is(&self, id: &BaseImage) -> bool {
        self.name == id.name && self.manifest.revision.split('+').next() == Some(&id.build)
    }

    pub fn bytes(&self) -> u64 {
        self.sizes.iter().fold(0, |sum, size| sum.saturating_add(*size))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stock {
    /// Where others can copy from it.
    pub port: Option<u16>,
    /// What it can boot and pass on.
    pub whole: Vec<Arc<Revision>>,
    /// The revisions in its images directory, which others may share, with when each was built.
    pub originals: Vec<(BaseImage, Duration)>,
    /// Those that the manifests in that directory name.
    pub named: Vec<BaseImage>,
    /// The revisions that it has copied, which are its own.
    pub copies: Vec<BaseImage>,
    /// How far its errand has come.
    pub copied_bytes: u64,
    pub outcome: Option<(Errand, Outcome)>,
}

impl Stock {
    pub fn has(&self, id: &BaseImage) -> bool {
        self.whole.iter().any(|revision| revision.is(id))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImagePlan {
    /// A host offers, of each image, the first of these that it has.
    pub usable: Vec<Arc<Revision>>,
    /// Not for jobs yet.
    pub coming: Vec<Arc<Revision>>,
    pub errand: Option<Errand>,
    /// Nothing on this host rests on these.
    pub unused_copies: Vec<BaseImage>,
    /// Nothing on any host rests on these.
    pub unused_originals: Vec<BaseImage>,
}

impl ImagePlan {
    pub fn revisions(&self) -> impl Iterator<Item = &Arc<Revision>> {
        self.usable.iter().chain(&self.coming)
    }

    /// What a host that has this stock offers.
    pub fn offer(&self, stock: &Stock) -> Vec<BaseImage> {
        let mut offer = Vec::<BaseImage>::new();
        for id in self.usable.iter().map(|revision| revision.id()) {
            if stock.has(&id) && offer.iter().all(|chosen| chosen.name != id.name) {
                offer.push(id);
            }
        }
        offer
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Errand {
    /// Tells a second try from a repeated order.
    pub number: u64,
    pub image: BaseImage,
    pub kind: ErrandKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrandKind {
    /// An unspecified address stands for the one at which the host has reached the master.
    Copy { from: SocketAddr },
    /// Boots it until its agent answers.
    Probe { boot_timeout: Duration },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// The fault is the revision's, and not the host's.
    DoesNotBoot(String),
    /// Another source may do better.
    BadSource(String),
    HostFault(String),
}
