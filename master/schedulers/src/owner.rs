//! The only place where the master acts as another user.

use std::ffi::{CString, OsStr};
use std::path::PathBuf;

use itertools::Itertools;
use nix::unistd::{self, Gid, Uid, User};
use tokio::process::Command;

use crate::error::{Result, refused, unanswered};

pub(crate) const JOB_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub(crate) fn own_name() -> String {
    let uid = unistd::geteuid();
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub home: PathBuf,
    pub shell: PathBuf,
    pub groups: Vec<Gid>,
}

impl Owner {
    /// The look-up runs on a thread, since NSS may ask a directory server.
    pub(crate) async fn look_up(name: &str) -> Result<Self> {
        let name = name.to_owned();
        let found = tokio::task::spawn_blocking(move || Self::look_up_blocking(&name)).await;
        found.map_err(|error| unanswered(error.to_string()))?
    }

    fn look_up_blocking(name: &str) -> Result<Self> {
        let unknown = || refused(format!("there is no user `{name}`"));
        let failed = |error| unanswered(format!("cannot look up the user `{name}`: {error}"));
        let c_name = CString::new(name).map_err(|_| unknown())?;
        let user = User::from_name(name).map_err(failed)?.ok_or_else(unknown)?;
        let groups = unistd::getgrouplist(&c_name, user.gid).map_err(failed)?;
        let User { name, uid, gid, dir: home, shell, .. } = user;
        Ok(Self { name, uid, gid, home, shell, groups })
    }

    /// The command has an absolute path and no `pre_exec`. Otherwise each command would fork the
    /// master, which stands still while its page tables are copied.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let master = unistd::geteuid();
        let (switch, options) = if master == self.uid {
            return Command::new(program);
        } else if master.is_root() {
            let (uid, gid) = (format!("--reuid={}", self.uid), format!("--regid={}", self.gid));
            ("/usr/bin/setpriv", [uid, gid, format!("--groups={}", self.groups.iter().join(","))])
        } else {
            ("/usr/bin/sudo", ["-n".into(), "-u".into(), self.name.clone()])
        };
        let mut command = Command::new(switch);
        command.args(options).arg("--").arg(program);
        command
    }

    /// What a login would set, apart from `PATH`.
    pub(crate) fn variables(&self) -> [(&'static str, String); 4] {
        [
            ("HOME", self.home.to_string_lossy().into()),
            ("LOGNAME", self.name.clone()),
            ("SHELL", self.shell.to_string_lossy().into()),
            ("USER", self.name.clone()),
        ]
    }
}
