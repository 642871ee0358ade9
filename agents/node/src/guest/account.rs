//! The owner's account in the guest, with exactly the ids that it has on the host.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

use topcluster_protocol::guest::Account;

use super::error::GuestError;
use super::etc;
use crate::account_file::Edit;
use crate::error::{Cannot, Doing};
use crate::own_image::Accounts;

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";

#[derive(Clone)]
pub(super) struct Owner {
    pub(super) name: String,
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) groups: Vec<u32>,
    pub(super) home: PathBuf,
    pub(super) shell: &'static str,
    /// The job's processes are root's, and have only the owner's name and home.
    pub(super) is_root: bool,
    /// The outermost directory that was made for the home, unless that is shared.
    made: Option<PathBuf>,
    passwd: Edit,
    group: Edit,
}

impl Owner {
    pub(super) fn create(
        account: Account,
        shared: &[PathBuf],
        is_root: bool,
    ) -> Result<Self, GuestError> {
        let Account { name, uid, groups, home } = account;
        let is_shared = shared.iter().any(|directory| home.starts_with(directory));
        let home = if is_shared { home } else { choose_home(home, &name, uid) };
        let home_text = home.to_string_lossy();
        let fields = groups.iter().map(|(group, _)| group.as_str()).chain([&*name, &home_text]);
        if let Some(field) =
            fields.into_iter().find(|field| field.is_empty() || field.contains([':', '\n']))
        {
            return Err(GuestError::BadAccount(field.into()));
        }
        let &(_, gid) = groups.first().ok_or_else(|| GuestError::BadAccount(name.clone()))?;
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };

        let made = (!is_shared).then(|| make_home(&home, uid, gid)).transpose();
        let made = made.doing(format_args!("create {home_text}"))?;
        let passwd = edit(PASSWD, vec![format!("{name}:*:{uid}:{gid}::{home_text}:{shell}")])?;
        let lines = groups.iter().map(|(group, gid)| format!("{group}:*:{gid}:{name}"));
        let group = edit(GROUP, lines.collect())?;
        let groups = groups.iter().map(|(_, gid)| *gid).collect();
        if is_root {
            let accounts =
                Accounts(vec![(PASSWD.into(), passwd.clone()), (GROUP.into(), group.clone())]);
            accounts.keep().doing("note the changes to the account files")?;
        }
        Ok(Self { name, uid, gid, groups, home, shell, is_root, made, passwd, group })
    }

    pub(super) fn remove(&self) -> Result<(), Cannot> {
        if let Some(made) = &self.made {
            match fs::remove_dir_all(&self.home) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => removed.doing(format_args!("remove {}", self.home.display()))?,
            }
            // An application may have been installed in one of these since.
            for parent in self.home.ancestors().skip(1).take_while(|dir| dir.starts_with(made)) {
                let _ = fs::remove_dir(parent);
            }
        }
        etc::write(PASSWD, &self.passwd.undo(&etc::read(PASSWD)?))?;
        etc::write(GROUP, &self.group.undo(&etc::read(GROUP)?))
    }
}

/// A home is removed with its job, so it cannot be a directory of the image's, such as `/`.
fn choose_home(wanted: PathBuf, name: &str, uid: u32) -> PathBuf {
    let is_free = |path: &Path| match fs::symlink_metadata(path) {
        Ok(found) => found.is_dir() && found.uid() == uid && uid != 0 && path.starts_with("/home"),
        Err(error) => error.kind() == io::ErrorKind::NotFound && path.is_absolute(),
    };
    let candidates = [wanted, Path::new("/home").join(name)];
    candidates.into_iter().find(|path| is_free(path)).unwrap_or(format!("/home/job-{uid}").into())
}

/// The host's home is mounted here if possible. If not, the mode prevents writes that would be
/// lost.
fn make_home(home: &Path, uid: u32, gid: u32) -> io::Result<PathBuf> {
    let outermost = home.ancestors().take_while(|path| !path.exists()).last().unwrap_or(home);
    fs::create_dir_all(home.parent().unwrap_or(home))?;
    DirBuilder::new().recursive(true).mode(0o500).create(home)?;
    chown(home, Some(uid), Some(gid))?;
    Ok(outermost.into())
}

fn edit(path: &str, added: Vec<String>) -> Result<Edit, Cannot> {
    let (edit, text) = Edit::apply(&etc::read(path)?, added);
    etc::write(path, &text).and(Ok(edit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_of_the_image_is_never_a_home() {
        for taken in ["/", "/usr", "relative"] {
            assert_eq!(choose_home(taken.into(), "no-one", 4242), Path::new("/home/no-one"));
        }
        assert_eq!(choose_home("/no/such/home".into(), "no-one", 4242), Path::new("/no/such/home"));
    }
}
