//! Users as the host's name service knows them. Every look-up may block on a directory server.

use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use topcluster_protocol::guest::Account;

#[derive(Debug, thiserror::Error)]
pub enum AccountError {
    #[error("this host has no user `{0}`")]
    Unknown(String),
    #[error("the user `{0}` cannot be looked up: {1}")]
    Lookup(String, Errno),
    #[error("`{0}` has uid 0, and nothing runs as root for a job")]
    Root(String),
}

/// Returns the user's name, or the uid as text if it has no name.
pub fn account_name(uid: u32) -> Result<String, Errno> {
    Ok(User::from_uid(Uid::from_raw(uid))?.map_or_else(|| uid.to_string(), |user| user.name))
}

/// Looks up a user with all groups, and refuses root.
pub fn unprivileged_account(name: &str) -> Result<Account, AccountError> {
    let failed = |errno| AccountError::Lookup(name.into(), errno);
    let unknown = || AccountError::Unknown(name.into());
    let user = User::from_name(name).map_err(failed)?.ok_or_else(unknown)?;
    if user.uid.is_root() {
        return Err(AccountError::Root(name.into()));
    }
    let all = getgrouplist(&CString::new(name).map_err(|_| unknown())?, user.gid);
    let others = all.map_err(failed)?.into_iter().filter(|gid| *gid != user.gid);
    let groups: Result<_, _> = [user.gid].into_iter().chain(others).map(named_group).collect();
    Ok(Account {
        name: user.name,
        uid: user.uid.as_raw(),
        groups: groups.map_err(failed)?,
        home: user.dir,
    })
}

pub fn run_as(command: &mut Command, account: &Account) {
    if Uid::from_raw(account.uid) != Uid::effective() {
        let switch = account.switch();
        // SAFETY: `switch` makes system calls only, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(switch()?)) };
    }
}

fn named_group(gid: Gid) -> Result<(String, u32), Errno> {
    let group = match Group::from_gid(gid) {
        // The group has too many members for the look-up's buffer. Its number is enough.
        Err(Errno::ERANGE) => None,
        found => found?,
    };
    Ok((group.map_or_else(|| format!("group{gid}"), |group| group.name), gid.as_raw()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_and_strangers_get_no_account() {
        assert!(matches!(unprivileged_account("root"), Err(AccountError::Root(_))));
        assert!(matches!(unprivileged_account("no such user"), Err(AccountError::Unknown(_))));
    }

    #[test]
    fn an_account_has_its_primary_group_first() {
        let user = User::from_name("nobody").unwrap().unwrap();
        assert_eq!(unprivileged_account("nobody").unwrap().groups[0].1, user.gid.as_raw());
    }
}
