//! The owner's account in the guest, with exactly the ids that it has on the host.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

use topcluster_protocol::guest::Account;

use super::error::GuestError;
use super::etc;
use crate::error::{Cannot, Doing};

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
    /// The outermost directory that was made for the home, unless that is shared.
    made: Option<PathBuf>,
    passwd: Edit,
    group: Edit,
}

impl Owner {
    pub(super) fn create(account: Account, shared: &[PathBuf]) -> Result<Self, GuestError> {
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
        let passwd =
            Edit::make(PASSWD, vec![format!("{name}:*:{uid}:{gid}::{home_text}:{shell}")])?;
        let lines = groups.iter().map(|(group, gid)| format!("{group}:*:{gid}:{name}"));
        let group = Edit::make(GROUP, lines.collect())?;
        let groups = groups.iter().map(|(_, gid)| *gid).collect();
        Ok(Self { name, uid, gid, groups, home, shell, made, passwd, group })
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

/// Lines added to `passwd` or `group`. They go first, so that a look-up by an id that the image
/// also uses finds them, and the image's entries of the same names are set aside.
#[derive(Clone)]
struct Edit {
    added: Vec<String>,
    set_aside: Vec<String>,
}

impl Edit {
    fn make(path: &str, added: Vec<String>) -> Result<Self, Cannot> {
        let (edit, text) = Self::apply(&etc::read(path)?, added);
        etc::write(path, &text).and(Ok(edit))
    }

    fn apply(text: &str, added: Vec<String>) -> (Self, String) {
        let clashes = |line: &&str| added.iter().any(|ours| name_in(ours) == name_in(line));
        let (set_aside, kept): (Vec<_>, Vec<_>) = text.lines().partition(clashes);
        let text = join(added.iter().map(String::as_str).chain(kept));
        (Self { set_aside: set_aside.into_iter().map(Into::into).collect(), added }, text)
    }

    fn undo(&self, text: &str) -> String {
        let is_ours = |line: &str| self.added.iter().any(|ours| name_in(ours) == name_in(line));
        let others = text.lines().filter(|line| !is_ours(line));
        join(others.chain(self.set_aside.iter().map(String::as_str)))
    }
}

fn name_in(line: &str) -> &str {
    line.split_once(':').map_or(line, |(name, _)| name)
}

fn join<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_wins_a_clash_of_name_or_id_until_the_job_ends() {
        let image = "root:x:0:\nusers:x:100:\nstaff:x:50:\n";
        let (edit, bound) = Edit::apply(image, vec!["staff:*:100:alice".into()]);
        assert_eq!(bound, "staff:*:100:alice\nroot:x:0:\nusers:x:100:\n");

        let after_an_install = format!("{bound}postgres:x:104:\n");
        let wiped = edit.undo(&after_an_install);
        assert_eq!(wiped, "root:x:0:\nusers:x:100:\npostgres:x:104:\nstaff:x:50:\n");
        assert_eq!(edit.undo(&wiped), wiped);
    }

    #[test]
    fn a_directory_of_the_image_is_never_a_home() {
        for taken in ["/", "/usr", "relative"] {
            assert_eq!(choose_home(taken.into(), "no-one", 4242), Path::new("/home/no-one"));
        }
        assert_eq!(choose_home("/no/such/home".into(), "no-one", 4242), Path::new("/no/such/home"));
    }
}
