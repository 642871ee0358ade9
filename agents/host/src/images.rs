//! The images directory, and what a new VM is made from.

use std::collections::BTreeMap;
use std::path::Path;

use topcluster_machine::{SlurmRelease, SlurmdRefused};
use topcluster_model::{BaseImage, HardwareOffer, Image, RunMode};
use topcluster_protocol::guest::{Boot, ImageManifest};
use topcluster_protocol::host::{Accelerator, VmSpec};
use topcluster_protocol::site_image::ImagePlan;
use topcluster_relay::Offer;
use topcluster_revisions::{Directory, Local, ManifestError, Survey};

use crate::agent_disk::AgentDisk;

pub(crate) type Images = BTreeMap<String, ImageManifest>;

#[derive(Clone)]
pub(crate) struct Catalogue {
    pub(crate) images: Images,
    pub(crate) kept: Vec<(String, ImageManifest)>,
    /// Every revision that the host has, on offer or not.
    pub(crate) whole: Vec<(String, ImageManifest)>,
    pub(crate) hardware: HardwareOffer,
    pub(crate) agent_disk: AgentDisk,
    pub(crate) qemu_version: u32,
    pub(crate) accelerator: Accelerator,
    /// A saved guest goes on using the processor features that it found when it booted.
    pub(crate) microarchitecture: String,
    pub(crate) lacks_bridge: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("`{name}` cannot join Slurm, and runs `direct`: {cause}")]
pub(crate) struct SlurmMismatch {
    name: String,
    cause: SlurmdRefused,
}

impl Catalogue {
    /// The kept copy comes first, since the other may be replaced while it is being opened.
    pub(crate) fn build_of(&self, base: &BaseImage) -> Option<&ImageManifest> {
        find(&self.kept, base).or_else(|| find(&self.whole, base))
    }

    /// The master's order may have crossed a change of the offer.
    pub(crate) fn image_for(&self, spec: &VmSpec) -> Option<&ImageManifest> {
        let base = spec.revision.as_ref().map(|revision| BaseImage::new(&spec.image, revision));
        base.and_then(|base| find(&self.whole, &base)).or_else(|| self.images.get(&spec.image))
    }

    /// Changes with whatever a saved guest depends on.
    fn revision(&self, image: &ImageManifest) -> String {
        let Self { agent_disk, qemu_version, accelerator, .. } = self;
        let (agent, processor) = (&agent_disk.hash, &self.microarchitecture);
        let network = if self.lacks_bridge { "+routed" } else { "" };
        format!("{}+{agent}+qemu{qemu_version}+{accelerator}+{processor}{network}", image.revision)
    }

    /// Tells an image's guests from all others on this host. A kept copy is the same build.
    pub(crate) fn build(&self, name: &str, image: &ImageManifest) -> String {
        let options = match &image.boot {
            Boot::Kernel { command_line, .. } => command_line,
            Boot::Disk { .. } => "",
        };
        format!("{name} {} {options}", self.revision(image))
    }

    pub(crate) fn builds(&self) -> Vec<String> {
        self.kept.iter().chain(&self.whole).map(|(name, image)| self.build(name, image)).collect()
    }

    pub(crate) fn offer(&self) -> Offer {
        let report = |(name, image): (&String, &ImageManifest)| Image {
            name: name.as_str().into(),
            os: image.os.as_str().into(),
            revision: self.revision(image).into(),
            // The scheduler could not reach a guest behind a router.
            mode: if self.lacks_bridge { RunMode::Direct } else { image.mode },
            lends_kernel: matches!(image.boot, Boot::Kernel { .. }),
            is_resizable: image.is_resizable(),
            shared: image.shared,
            groups: image.groups.iter().map(|group| group.as_str().into()).collect(),
        };
        let images = Vec::from_iter(self.images.iter().map(report));
        let kept = self.kept.iter().map(|(name, image)| report((name, image)));
        let kept_images =
            kept.filter(|kept| images.iter().all(|it| it.base() != kept.base())).collect();
        Offer {
            accelerator: Some(self.accelerator),
            images,
            kept_images,
            hardware: self.hardware.clone(),
            ..Offer::default()
        }
    }
}

pub(crate) fn find<'a>(
    all: &'a [(String, ImageManifest)],
    base: &BaseImage,
) -> Option<&'a ImageManifest> {
    all.iter().find(|(name, it)| BaseImage::new(name, &it.revision) == *base).map(|it| &it.1)
}

/// What the manifests in a directory name.
pub(crate) fn scan(directory: &Path) -> (Images, Vec<ManifestError>) {
    let Survey { latest, faults, .. } = Directory(directory).survey(&ImagePlan::default());
    (named(&latest).collect(), faults.into_iter().map(|(_, fault)| fault).collect())
}

pub(crate) fn named(revisions: &[Local]) -> impl Iterator<Item = (String, ImageManifest)> {
    revisions.iter().map(|local| (local.revision.name.to_string(), local.manifest()))
}

/// Switches the images that cannot join `controller` to `direct`, and returns them.
pub(crate) fn fit_to<'a>(
    images: impl IntoIterator<Item = (&'a String, &'a mut ImageManifest)>,
    controller: SlurmRelease,
) -> Vec<SlurmMismatch> {
    let registered = images.into_iter().filter(|(_, image)| image.mode == RunMode::Registered);
    let mismatches = registered.filter_map(|(name, image)| {
        let slurmd = match &image.slurmd {
            Some(version) => SlurmRelease::of_version(version),
            None => SlurmRelease::packaged_in(&image.os),
        };
        let cause = controller.admit(slurmd?).err()?;
        image.mode = RunMode::Direct;
        Some(SlurmMismatch { name: name.as_str().into(), cause })
    });
    mismatches.collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn add_image(images: &Path, name: &str, format: u32, disk: &str) {
        let directory = images.join(name);
        fs::create_dir(&directory).unwrap();
        fs::write(directory.join("file"), "").unwrap();
        let manifest = format!(
            "format = {format}\nos = 'debian-13'\nrevision = 'r1'\nmode = 'direct'\n\
             disk = '{disk}'\nkernel = 'file'\ninitrd = 'file'\ncommand_line = ''"
        );
        fs::write(directory.join(ImageManifest::FILE_NAME), manifest).unwrap();
    }

    #[test]
    fn a_broken_image_does_not_hide_the_others() {
        let directory = tempfile::tempdir().unwrap();
        add_image(directory.path(), "good", 1, "file");
        add_image(directory.path(), "newer", 2, "file");
        add_image(directory.path(), "diskless", 1, "missing");
        fs::create_dir(directory.path().join(".build")).unwrap();
        let (images, faults) = scan(directory.path());
        assert_eq!(Vec::from_iter(images.keys()), ["good"]);
        assert_eq!(images["good"].disk, directory.path().join("good/file"));
        assert_eq!(faults.len(), 2);
    }

    #[test]
    fn a_registered_image_that_the_controller_would_turn_away_runs_direct() {
        let directory = tempfile::tempdir().unwrap();
        add_image(directory.path(), "packaged", 1, "file");
        add_image(directory.path(), "own", 1, "file'\nslurmd = '23.11.4");
        let (mut images, _) = scan(directory.path());
        images.values_mut().for_each(|image| image.mode = RunMode::Registered);
        let mismatches = fit_to(&mut images, SlurmRelease::new(24, 5));
        assert_eq!(
            Vec::from_iter(mismatches.iter().map(ToString::to_string)),
            [
                "`packaged` cannot join Slurm, and runs `direct`: its slurmd 24.11 is newer than the \
              site's slurmctld 24.05"
            ]
        );
        let modes = [images["own"].mode, images["packaged"].mode];
        assert_eq!(modes, [RunMode::Registered, RunMode::Direct]);
    }

    #[test]
    fn a_misspelt_restriction_does_not_open_an_image_to_all() {
        let directory = tempfile::tempdir().unwrap();
        add_image(directory.path(), "licensed", 1, "file'\ngroup = 'chemistry");
        let fault = scan(directory.path()).1[0].to_string();
        assert!(fault.contains("a key is unknown"), "{fault}");
    }

    #[test]
    fn the_revision_changes_with_the_agent_the_hypervisor_and_the_processor() {
        let directory = tempfile::tempdir().unwrap();
        add_image(directory.path(), "good", 1, "file");
        let disks = directory.path().join(".disks");
        let pack = |file| AgentDisk::current(&directory.path().join(file), &disks, None).unwrap();
        let base = Catalogue {
            images: scan(directory.path()).0,
            kept: Vec::new(),
            whole: Vec::new(),
            hardware: HardwareOffer::default(),
            agent_disk: pack("good/file"),
            qemu_version: 7_002_000,
            accelerator: Accelerator::Tcg,
            microarchitecture: "one".into(),
            lacks_bridge: false,
        };
        for changed in [
            Catalogue { agent_disk: pack("good/manifest.toml"), ..base.clone() },
            Catalogue { qemu_version: 7_002_001, ..base.clone() },
            Catalogue { accelerator: Accelerator::Kvm, ..base.clone() },
            Catalogue { microarchitecture: "another".into(), ..base.clone() },
            Catalogue { lacks_bridge: true, ..base.clone() },
        ] {
            assert_ne!(changed.offer().images[0].revision, base.offer().images[0].revision);
        }
    }
}
