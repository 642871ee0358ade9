//! `topcluster image`.

use std::io::IsTerminal;
use std::path::PathBuf;

use serde_json::json;
use topcluster_model::RunMode;
use topcluster_site::image::{self, DebianRelease, ImageError, ImageManifest, Import};
use topcluster_site::image::{Recipe, SlurmRelease};

use crate::error::CliError;
use crate::follow::spinner;
use crate::output::{Format, note};

#[derive(clap::Subcommand)]
pub(crate) enum ImageCommand {
    /// Build a guest image from Debian's packages (needs root)
    Build {
        /// debian-12 or debian-13
        os: DebianRelease,
        #[command(flatten)]
        terms: Terms,
        /// How payloads start [default: registered for debian-12 if the site's scheduler takes it, else direct]
        #[arg(long)]
        mode: Option<Mode>,
        /// Also install this Debian package; may be repeated
        #[arg(long = "package", value_name = "PACKAGE", value_delimiter = ',')]
        packages: Vec<String>,
        /// A Debian archive to use in place of deb.debian.org, here and in guests
        #[arg(long, value_name = "URL")]
        mirror: Option<String>,
        /// Give a registered image the MoM of the OpenPBS installed here, in place of Slurm
        #[arg(long, value_name = "PREFIX")]
        pbs: Option<PathBuf>,
    },
    /// Make a guest image from a distribution's cloud image, and boot it once (as root on a host)
    Import {
        /// A qcow2 or raw disk with a bootloader and systemd; it is not changed
        file: PathBuf,
        #[command(flatten)]
        terms: Terms,
        /// The system's name, by which jobs ask for it [default: ID-VERSION_ID of its os-release]
        #[arg(long)]
        os: Option<String>,
        /// How it boots [default: bios if it has a bootloader for that]
        #[arg(long)]
        firmware: Option<Firmware>,
        /// The configuration of the host agent that makes the probe boot
        #[arg(long, value_name = "FILE", default_value = "/etc/topcluster/host.toml")]
        host_config: PathBuf,
    },
}

#[derive(clap::Args)]
pub(crate) struct Terms {
    /// The directory that holds the images
    #[arg(long, value_name = "DIR", default_value = "/var/lib/topcluster-images")]
    images: PathBuf,
    /// The image's name [default: the OS that is built, or the imported file's name]
    #[arg(long)]
    name: Option<String>,
    /// Let a VM that has run one user's job run another's
    #[arg(long)]
    shared: bool,
    /// Keep the image for the members of this Unix group; may be repeated
    #[arg(long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    /// The size of the guest's disk in GiB
    #[arg(long, value_name = "GIB", default_value_t = 8)]
    size: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Mode {
    /// The node agent starts the payload
    Direct,
    /// The VMs join the scheduler, which starts the payload
    Registered,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Firmware {
    Bios,
    Uefi,
}

pub(crate) fn execute(command: ImageCommand, format: Format) -> Result<(), CliError> {
    let (directory, manifest) = match command {
        ImageCommand::Build { os, terms, mode, packages, mirror, pbs } => {
            let Terms { images, name, shared, groups, size } = terms;
            let controller = pbs.is_none().then(SlurmRelease::of_controller).flatten();
            let can_join = controller.is_none_or(|controller| os.can_join(controller));
            let mode = match mode {
                Some(Mode::Direct) => RunMode::Direct,
                Some(Mode::Registered) => RunMode::Registered,
                None if os == DebianRelease::Bookworm && can_join => RunMode::Registered,
                None => RunMode::Direct,
            };
            let name = name.unwrap_or_else(|| os.to_string());
            let recipe = Recipe {
                name,
                mode,
                controller,
                shared,
                groups,
                packages,
                size_gib: size,
                mirror,
                pbs,
                release: os,
            };
            let built = watch(&recipe.name, |progress| image::build(&recipe, &images, progress));
            (images.join(&recipe.name), built?)
        }
        ImageCommand::Import { file, terms, os, firmware, host_config } => {
            let Terms { images, name, shared, groups, size } = terms;
            let stem = || file.file_stem().unwrap_or_default().to_string_lossy().into();
            let name = name.unwrap_or_else(stem);
            let firmware = firmware.map(|firmware| match firmware {
                Firmware::Bios => image::Firmware::Bios,
                Firmware::Uefi => image::Firmware::Uefi,
            });
            let import = Import {
                source: file,
                name,
                os,
                firmware,
                shared,
                groups,
                size_gib: size,
                host_config,
            };
            let made = watch(&import.name, |progress| image::import(&import, &images, progress));
            (images.join(&import.name), made?)
        }
    };
    let ImageManifest { os, revision, mode, shared, groups, .. } = manifest;
    let value = json!({
        "name": directory.file_name().unwrap_or_default().to_string_lossy(),
        "directory": directory.to_string_lossy(),
        "os": os,
        "revision": revision,
        "mode": mode,
        "shared": shared,
        "groups": groups,
    });
    let text = format!("{} offers {os} ({mode}), revision {revision}", directory.display());
    Ok(format.print(&value, |_| text)?)
}

/// Every step stays on the screen, since the probe boot's says how long a start takes.
fn watch(
    name: &str,
    work: impl FnOnce(&mut dyn FnMut(&str)) -> Result<ImageManifest, ImageError>,
) -> Result<ImageManifest, ImageError> {
    let spinner = std::io::stderr().is_terminal().then(spinner);
    let outcome = work(&mut |step| match &spinner {
        Some(spinner) => spinner.println(format!("{name}: {step}")),
        None => note(format_args!("{name}: {step}")),
    });
    spinner.inspect(indicatif::ProgressBar::finish_and_clear);
    outcome
}
