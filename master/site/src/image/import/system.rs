//! What an import reads and writes in the image's root, which is `/` to the caller.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use super::Fault;
use crate::image::with_agent;

const SYSTEMD: [&str; 2] = ["/usr/lib/systemd/systemd", "/lib/systemd/systemd"];
/// `e_machine` of an ELF header.
const X86_64: [u8; 2] = [62, 0];
const DEFAULT_TARGET: &str = "/etc/systemd/system/default.target";
const LABEL: &str = "security.selinux";

/// Booting to this leaves out logins, cron, cloud-init and whatever would configure the network.
const TARGET: &str = "[Unit]
Description=TopCluster guest
Requires=topcluster-node.service
AllowIsolate=yes
";

/// Such as `rocky-9.4`; nothing if this is no system's root.
pub(super) fn name() -> Option<String> {
    let read = |path| fs::read_to_string(path).ok();
    let text = ["/etc/os-release", "/usr/lib/os-release"].into_iter().find_map(read)?;
    Some(topcluster_relay::os_name(&text))
}

pub(super) fn install_loader() -> Result<(), Fault> {
    let mut header = [0; 20];
    let read =
        |path: &&str| fs::File::open(path).and_then(|mut it| it.read_exact(&mut header)).is_ok();
    if !SYSTEMD.iter().any(read) {
        return Err(Fault::Unsuitable("it has no systemd".into()));
    }
    if !header.ends_with(&X86_64) {
        return Err(Fault::Unsuitable("it is for another processor than x86-64".into()));
    }
    for (path, text) in [
        ("/etc/topcluster-loader", with_agent(include_str!("loader.sh")).as_str()),
        ("/etc/systemd/system/topcluster-node.service", include_str!("topcluster-node.service")),
        ("/etc/systemd/system/topcluster.target", TARGET),
        // With none, systemd would treat every boot as the first. The agent gives each VM its own.
        ("/etc/machine-id", "746f70636c7573746572206775657374\n"),
    ] {
        create(path, |path| {
            fs::write(path, text)
                .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o644)))
        })?;
    }
    create(DEFAULT_TARGET, |path| symlink("topcluster.target", path))
}

/// Replaces a file. It gets the old one's SELinux label or its directory's, without which systemd may not read it.
fn create(path: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Fault> {
    let path = Path::new(path);
    let attempt = || {
        let label = [path, &path.with_file_name("")]
            .into_iter()
            .find_map(|it| xattr::get(it, LABEL).ok()?);
        fs::remove_file(path).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })?;
        make(path)?;
        label.map_or(Ok(()), |label| xattr::set(path, LABEL, &label))
    };
    attempt().map_err(|error| {
        Fault::Unsuitable(format!("its {} cannot be written: {error}", path.display()))
    })
}
