//! The site prefix, and the processes that change it as the build account.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use topcluster_installer::Site;
use topcluster_protocol::guest::Account;
use topcluster_protocol::node::InstalledApp;

use crate::events::{Event, Source};
use crate::{Applications, RelayError, accounts};

const BUILD_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Clone)]
pub(crate) struct Prefix(Arc<Shared>);

struct Shared {
    root: PathBuf,
    account: Option<Account>,
    node_agent: Vec<String>,
    /// Locked from a scan until it is sent, so that an older one never overtakes a newer.
    inventory: Mutex<Source>,
}

impl Prefix {
    /// Blocks.
    pub(crate) fn create(
        Applications { prefix: root, build_account }: Applications,
        node_agent: Vec<String>,
        events: Source,
    ) -> Result<Self, RelayError> {
        let account = build_account.as_deref().map(accounts::unprivileged).transpose()?;
        // An existing directory is the admin's: a mistyped prefix must not give /usr away.
        let is_new = std::fs::read_dir(&root).map_or(true, |mut files| files.next().is_none());
        let hand_over = |()| match &account {
            Some(account) if is_new => {
                let group = account.groups.first().map(|(_, gid)| *gid);
                std::os::unix::fs::chown(&root, Some(account.uid), group)
            }
            _ => Ok(()),
        };
        std::fs::create_dir_all(&root)
            .and_then(hand_over)
            .map_err(|cause| RelayError::Directory { path: root.clone(), cause })?;
        Ok(Self(Arc::new(Shared { root, account, node_agent, inventory: Mutex::new(events) })))
    }

    pub(crate) fn root(&self) -> &Path {
        &self.0.root
    }

    pub(crate) async fn take_inventory(&self) {
        let events = self.0.inventory.lock().await;
        let root = self.0.root.clone();
        let scan = spawn_blocking(move || installed(&root)).await;
        match scan.unwrap_or_else(|error| Err(error.into())) {
            Ok(installed) => events.send_now(Event::Inventory(installed)),
            Err(error) => tracing::warn!("{} cannot be listed: {error}", self.root().display()),
        }
    }

    /// A command that runs as the build account, in a process group of its own.
    pub(crate) fn node_agent(&self, verb: &str) -> Command {
        let mut words = self.0.node_agent.iter();
        let mut command = Command::new(words.next().map_or("", String::as_str));
        command.args(words).arg(verb).stdout(Stdio::null()).process_group(0).kill_on_drop(true);
        let ids = self.0.account.as_ref().map(|account| {
            command.env_clear().current_dir("/").env("PATH", BUILD_PATH).env("HOME", &account.home);
            command.env("USER", &account.name).env("LOGNAME", &account.name);
            let groups: Vec<Gid> = account.groups.iter().map(|(_, gid)| (*gid).into()).collect();
            (Uid::from_raw(account.uid), groups)
        });
        let become_builder = move || {
            if let Some((uid, groups)) = ids.as_ref().filter(|(uid, _)| *uid != Uid::effective()) {
                setgroups(groups)?;
                setgid(*groups.first().ok_or(io::ErrorKind::InvalidInput)?)?;
                setuid(*uid)?;
            }
            Ok(())
        };
        // SAFETY: between fork and exec, the closure only makes system calls and allocates nothing.
        unsafe { command.pre_exec(become_builder) };
        command
    }
}

fn installed(root: &Path) -> Result<Vec<InstalledApp>, Box<dyn std::error::Error + Send + Sync>> {
    let apps = Site::new(root).installed()?.into_iter();
    Ok(apps.map(|app| InstalledApp { digest: app.digest, size_mib: app.size_mib }).collect())
}
