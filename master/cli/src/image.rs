//! `topcluster image`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use topcluster_api::Masters;
use topcluster_images::{
    self as image, DebianRelease, Firmware, ImageError, ImageManifest, Import, Properties, Recipe,
    SlurmRelease,
};
use topcluster_machine::this_machine;
use topcluster_model::RunMode;

use crate::choices::{explained, one_of};
use crate::client::Destination;
use crate::error::Result;
use crate::output::{Format, note, spinner};
use crate::site_images::SiteImageCommand;

const ANSWER_TIME: Duration = Duration::from_secs(3);

#[derive(clap::Subcommand)]
pub(crate) enum ImageCommand {
    /// Build a guest image from Debian's packages (needs root)
    Build {
        /// debian-12 or debian-13
        os: DebianRelease,
        #[command(flatten)]
        options: ImageOptions,
        /// How payloads start [default: registered for debian-12 if the site's scheduler takes it, else direct]
        #[arg(long, value_parser = explained(&MODES))]
        mode: Option<RunMode>,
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
        options: ImageOptions,
        /// The system's name, by which jobs ask for it [default: ID-VERSION_ID of its os-release]
        #[arg(long)]
        os: Option<String>,
        /// How it boots [default: bios if it has a bootloader for that]
        #[arg(long, value_parser = one_of(&[Firmware::Bios, Firmware::Uefi]))]
        firmware: Option<Firmware>,
        /// The configuration of the host agent that makes the probe boot
        #[arg(long, value_name = "FILE", default_value = "/etc/topcluster/host.toml")]
        host_config: PathBuf,
    },
    #[command(flatten)]
    Site(SiteImageCommand),
}

#[derive(clap::Args)]
pub(crate) struct ImageOptions {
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

const MODES: [(&str, RunMode, &str); 2] = [
    ("direct", RunMode::Direct, "The node agent starts the payload"),
    ("registered", RunMode::Registered, "The VMs join the scheduler, which starts the payload"),
];

impl ImageOptions {
    /// Returns the directory of all images, and what this one is to be like.
    fn split(self, default_name: String) -> (PathBuf, Properties) {
        let Self { images, name, shared, groups, size } = self;
        (images, Properties { name: name.unwrap_or(default_name), shared, groups, size_gib: size })
    }
}

pub(crate) fn execute(
    command: ImageCommand,
    destination: Destination,
    format: Format,
) -> Result<()> {
    let (directory, manifest) = match command {
        ImageCommand::Site(command) => {
            return runtime()?.block_on(command.execute(&destination.client()?, format));
        }
        ImageCommand::Build { os: release, options, mode, packages, mirror, pbs } => {
            let controller = pbs.is_none().then(SlurmRelease::of_controller).flatten();
            let joins = release == DebianRelease::Bookworm
                && controller.is_none_or(|controller| release.can_join(controller));
            let mode = mode.unwrap_or(if joins { RunMode::Registered } else { RunMode::Direct });
            let (images, properties) = options.split(release.to_string());
            let recipe = Recipe { properties, release, mode, controller, packages, mirror, pbs };
            let name = &recipe.properties.name;
            (images.join(name), watch(name, |progress| image::build(&recipe, &images, progress))?)
        }
        ImageCommand::Import { file: source, options, os, firmware, host_config } => {
            let stem = source.file_stem().unwrap_or_default().to_string_lossy();
            let (images, properties) = options.split(stem.into());
            let import = Import { source, properties, os, firmware, host_config };
            let name = &import.properties.name;
            (images.join(name), watch(name, |progress| image::import(&import, &images, progress))?)
        }
    };
    if let Some(active) = runtime()?.block_on(active_if_this_stands_by(destination)) {
        note(format_args!(
            "This machine is the standby. Unless it is a host too, or shares this directory, the \
             site will not see the image: copy the directory to {active}, or build it there"
        ));
    }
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
    let text = format!(
        "{} has {os} ({mode}), revision {revision}; `topcluster image list` shows when jobs get it",
        directory.display()
    );
    Ok(format.print(&value, |_| text)?)
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Images are also built where no master answers, so that is no failure.
async fn active_if_this_stands_by(destination: Destination) -> Option<String> {
    let client = destination.client().ok()?;
    let answer = tokio::time::timeout(ANSWER_TIME, client.get("/masters")).await;
    let Masters { active, standby, .. } = answer.ok()?.ok()?;
    (standby?.name == this_machine().name).then_some(active)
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
