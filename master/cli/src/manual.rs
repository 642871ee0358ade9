//! Man pages and shell completions, for packages.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use clap_complete::Shell;

/// Where each shell looks, under `/usr/share`.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "topcluster"),
    (Shell::Fish, "fish/vendor_completions.d", "topcluster.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_topcluster"),
];

pub(crate) fn write(command: clap::Command, share: &Path) -> io::Result<()> {
    for (shell, directory, name) in COMPLETIONS {
        fs::create_dir_all(share.join(directory))?;
        let mut file = File::create(share.join(directory).join(name))?;
        clap_complete::generate(shell, &mut command.clone(), "topcluster", &mut file);
    }
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(command, pages)
}
