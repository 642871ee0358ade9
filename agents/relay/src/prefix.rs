//! The site prefix, and the processes that change it as the build account.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use topcluster_installer::InstallRoot;
use topcluster_machine::OnFile;
use topcluster_protocol::guest::Account;

use crate::error::RelayError;
use crate::events::{Event, EventSender};

const BUILD_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Clone, Debug)]
pub struct Applications {
    pub prefix: PathBuf,
    /// If this is absent, the agent's own user builds applications.
    pub build_account: Option<String>,
}

pub(crate) struct Prefix {
    pub(crate) root: PathBuf,
    account: Option<Account>,
    node_agent: Vec<String>,
    /// Locked from a scan until it is sent, so that an older scan never overtakes a newer one.
    inventory: Mutex<EventSender>,
}

impl Prefix {
    /// Blocks on the name service and the disk.
    pub(crate) fn create(
        Applications { prefix: root, build_account }: Applications,
        node_agent: Vec<String>,
        events: EventSender,
    ) -> Result<Arc<Self>, RelayError> {
        let account =
            build_account.as_deref().map(topcluster_machine::unprivileged_account).transpose()?;
        // An existing directory is the admin's: a mistyped prefix must not give /usr away.
        let is_new = std::fs::read_dir(&root).map_or(true, |mut files| files.next().is_none());
        let hand_over = |()| match &account {
            Some(account) if is_new => {
                let group = account.groups.first().map(|(_, gid)| *gid);
                std::os::unix::fs::chown(&root, Some(account.uid), group)
            }
            _ => Ok(()),
        };
        std::fs::create_dir_all(&root).and_then(hand_over).on("create", &root)?;
        Ok(Arc::new(Self { root, account, node_agent, inventory: Mutex::new(events) }))
    }

    pub(crate) async fn take_inventory(&self) {
        let events = self.inventory.lock().await;
        let (root, shown) = (InstallRoot::new(&self.root), self.root.display());
        match spawn_blocking(move || root.installed()).await {
            Ok(Ok(installed)) => events.send_now(Event::Inventory(installed)),
            Ok(Err(error)) => tracing::warn!("{shown} cannot be listed: {error}"),
            Err(error) => tracing::warn!("{shown} cannot be listed: {error}"),
        }
    }

    pub(crate) fn node_agent(&self, verb: &str) -> Command {
        let mut words = self.node_agent.iter();
        let mut command = Command::new(words.next().map_or("", String::as_str));
        command.args(words).arg(verb).stdout(Stdio::null()).process_group(0).kill_on_drop(true);
        if let Some(account) = &self.account {
            command.env_clear().current_dir("/").env("PATH", BUILD_PATH).env("HOME", &account.home);
            command.env("USER", &account.name).env("LOGNAME", &account.name);
            topcluster_machine::run_as(command.as_std_mut(), account);
        }
        command
    }
}
