//! `topcluster image`.

use std::io::IsTerminal;
use std::path::PathBuf;

use indicatif::ProgressBar;
use topcluster_model::RunMode;
use topcluster_site::image::{self, DebianRelease, ImageError, Recipe};

use crate::follow::spinner;

#[derive(clap::Subcommand)]
pub(crate) enum ImageCommand {
    /// Build a guest image from Debian's packages (needs root)
    Build {
        /// debian-12 or debian-13
        os: DebianRelease,
        /// The directory that holds the images
        #[arg(long, value_name = "DIR", default_value = "/var/lib/topcluster-images")]
        images: PathBuf,
        /// The image's name [default: the OS]
        #[arg(long)]
        name: Option<String>,
        /// How payloads start [default: registered for debian-12, direct for debian-13]
        #[arg(long)]
        mode: Option<Mode>,
        /// Let a VM that has run one user's job run another's
        #[arg(long)]
        shared: bool,
        /// Also install this Debian package; may be repeated
        #[arg(long = "package", value_name = "PACKAGE", value_delimiter = ',')]
        packages: Vec<String>,
        /// The size of the guest's disk in GiB [default: 8]
        #[arg(long, value_name = "GIB")]
        size: Option<u32>,
        /// A Debian archive to use in place of deb.debian.org, here and in guests
        #[arg(long, value_name = "URL")]
        mirror: Option<String>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Mode {
    /// The node agent starts the payload
    Direct,
    /// The VMs join Slurm, which starts the payload
    Registered,
}

pub(crate) fn execute(command: ImageCommand, json: bool) -> Result<(), ImageError> {
    let ImageCommand::Build { os, images, name, mode, shared, packages, size, mirror } = command;
    let default = Recipe::debian(os);
    let recipe = Recipe {
        name: name.unwrap_or(default.name),
        release: os,
        mode: match mode {
            Some(Mode::Direct) => RunMode::Direct,
            Some(Mode::Registered) => RunMode::Registered,
            None => default.mode,
        },
        shared,
        packages,
        size_gib: size.unwrap_or(default.size_gib),
        mirror,
    };

    let spinner = std::io::stderr().is_terminal().then(spinner);
    let built = image::build(&recipe, &images, &mut |step| match &spinner {
        Some(spinner) => spinner.set_message(format!("{}: {step}", recipe.name)),
        None => eprintln!("{}: {step}", recipe.name),
    });
    spinner.inspect(ProgressBar::finish_and_clear);
    let manifest = built?;

    let directory = images.join(&recipe.name);
    if json {
        let value = serde_json::json!({
            "name": recipe.name,
            "directory": directory.to_string_lossy(),
            "os": manifest.os,
            "revision": manifest.revision,
            "mode": manifest.mode,
            "shared": manifest.shared,
        });
        println!("{value}");
    } else {
        println!(
            "Built {} ({}), revision {}",
            directory.display(),
            manifest.mode,
            manifest.revision
        );
    }
    Ok(())
}
