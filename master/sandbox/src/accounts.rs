//! Users that exist only inside the sandbox.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::error::{Context, Result};
use super::layout;

/// A user and the group of the same name and id.
pub(super) struct Account {
    pub(super) name: &'static str,
    pub(super) id: u32,
}

// Neither adduser nor systemd hands out these ids. The last is Debian's own for that user.
const ALICE: Account = Account { name: "alice", id: 61001 };
const BOB: Account = Account { name: "bob", id: 61002 };
pub(super) const BUILDER: Account = Account { name: "topcluster-build", id: 61003 };
pub(super) const QEMU: Account = Account { name: "libvirt-qemu", id: 64055 };
pub(super) const ALL: [Account; 4] = [ALICE, BOB, BUILDER, QEMU];

impl Account {
    /// A home that covers none of the machine's, which may hold the caller's files. The answer
    /// changes once the sandbox's homes are mounted.
    pub(super) fn free_home(&self) -> String {
        let usual = format!("/home/{}", self.name);
        if fs::symlink_metadata(&usual).is_ok() { usual + "-sandbox" } else { usual }
    }
}

/// Call this once /etc is private, and before the homes are mounted.
pub(super) fn add() -> Result<()> {
    let user = |account @ Account { name, id }: &Account| {
        format!("{name}:*:{id}:{id}::{}:/bin/bash", account.free_home())
    };
    let group = |Account { name, id }: &Account| format!("{name}:*:{id}:");
    let read = |path| fs::read(path).on("read", path);
    let users = merged(&read("/etc/passwd")?, user);
    let mut groups = merged(&read("/etc/group")?, group);
    if let Some(kvm) = fs::metadata("/dev/kvm").ok().filter(|kvm| kvm.gid() != 0) {
        groups.extend(format!("sandbox-kvm:*:{}:{}\n", kvm.gid(), QEMU.name).bytes());
    }
    layout::write("/etc/passwd", 0o644, users)?;
    layout::write("/etc/group", 0o644, groups)
}

/// The machine's entries, without those whose name or id is one of ours, and then ours.
fn merged(machine: &[u8], entry: impl Fn(&Account) -> String) -> Vec<u8> {
    let is_ours = |line: &str| {
        let mut fields = line.split(':');
        let (name, id) = (fields.next(), fields.nth(1).and_then(|id| id.parse().ok()));
        ALL.iter().any(|account| name == Some(account.name) || id == Some(account.id))
    };
    let machine = String::from_utf8_lossy(machine);
    let kept = machine.lines().filter(|line| !is_ours(line)).map(str::to_owned);
    kept.chain(ALL.iter().map(entry)).flat_map(|line| (line + "\n").into_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_machines_own_alice_gives_way() {
        let machine = b"root:x:0:\nalice:x:1000:\ncarol:x:61002:";
        let groups = merged(machine, |account| format!("{}:*:{}:", account.name, account.id));
        assert!(groups.starts_with(b"root:x:0:\nalice:*:61001:\nbob:*:61002:\n"));
    }
}
