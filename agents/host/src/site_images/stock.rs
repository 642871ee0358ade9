//! Finds the revisions that this host has, deletes the unused ones and chooses which to offer.

use std::path::{Path, PathBuf};
use std::{fs, io};

use topcluster_machine::{FileError, OnFile};
use topcluster_model::BaseImage;
use topcluster_protocol::site_image::{ImagePlan, Stock};
use topcluster_revisions::{Directory, Local, ManifestError, Survey};

use crate::files;
use crate::hypervisor::Hypervisor;
use crate::images::Images;

#[derive(Default)]
pub(crate) struct Holdings {
    pub(crate) whole: Vec<Local>,
    pub(crate) offered: Images,
    pub(crate) stock: Stock,
    pub(crate) warnings: Vec<String>,
}

impl Holdings {
    /// Until a master has sent a plan, the manifests say what is offered. Blocks.
    pub(crate) fn update(host: &Hypervisor, plan: Option<&ImagePlan>) -> Self {
        let (directory, copies) = (Directory(&host.config().images), host.image_copies());
        let no_plan = ImagePlan::default();
        let mut untidy = Vec::from_iter(plan.and_then(|it| store(&host.state_dir, it).err()));
        untidy.extend(plan.into_iter().flat_map(|plan| directory.tidy(plan)));
        let Survey { latest, others, originals, faults } =
            directory.survey(plan.unwrap_or(&no_plan));
        let is_in = |all: &[Local], id: &BaseImage| all.iter().any(|it| it.revision.is(id));
        let is_elsewhere = |id: &BaseImage| is_in(&latest, id) || is_in(&others, id);
        untidy.extend(plan.into_iter().flat_map(|plan| copies.tidy(plan, is_elsewhere)));

        let named = Vec::from_iter(latest.iter().map(|it| it.revision.id()));
        let mut whole = latest;
        for local in others.into_iter().chain(copies.list(plan.unwrap_or(&no_plan))) {
            if !is_in(&whole, &local.revision.id()) {
                whole.push(local);
            }
        }
        let stock = Stock {
            whole: whole.iter().map(|it| it.revision.clone()).collect(),
            originals,
            named: named.clone(),
            copies: copies.ids(),
            ..Stock::default()
        };
        // A restriction that is misspelt must not leave the image open to all.
        let is_garbled = |local: &Local| {
            let mut faults = faults.iter().filter(|(name, _)| *name == local.revision.name);
            faults.any(|(_, fault)| matches!(fault, ManifestError::Malformed(..)))
        };
        let chosen = plan.map_or(named, |plan| plan.offer(&stock));
        let offered =
            whole.iter().filter(|it| chosen.contains(&it.revision.id()) && !is_garbled(it));
        let offered = offered.map(|it| (it.revision.name.to_string(), it.manifest())).collect();
        let left_out = faults.iter().map(|(_, fault)| format!("an image is left out: {fault}"));
        let warnings = left_out.chain(untidy.iter().map(ToString::to_string)).collect();
        Self { whole, offered, stock, warnings }
    }
}

fn plan_path(state_dir: &Path) -> PathBuf {
    state_dir.join("image-plan.json")
}

/// So a restarted agent offers what the last one did, and keeps its partial copies.
pub(crate) fn stored_plan(state_dir: &Path) -> Option<ImagePlan> {
    serde_json::from_slice(&fs::read(plan_path(state_dir)).ok()?).ok()
}

fn store(state_dir: &Path, plan: &ImagePlan) -> Result<(), FileError> {
    let (usable, coming) = (plan.usable.clone(), plan.coming.clone());
    let (lasting, path) =
        (ImagePlan { usable, coming, ..Default::default() }, plan_path(state_dir));
    if stored_plan(state_dir).as_ref() == Some(&lasting) {
        return Ok(());
    }
    files::replace(
        &path,
        &serde_json::to_vec(&lasting).map_err(io::Error::from).on("write", &path)?,
    )
}
