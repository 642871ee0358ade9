//! Guests that were saved just after booting, before any job or secret reached them. New VMs are
//! their clones.
//!
//! A state's directory is named `IMAGE-BOARD` after two digests, so that those of an image that is
//! no longer offered can be told by their names.

use std::fmt::Debug;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use topcluster_machine::{FileError, OnFile};

use crate::{durable, files};

pub(crate) const MOST_STATES: usize = 16;
pub(crate) const EXPIRY: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone)]
pub(crate) struct CleanState(PathBuf);

pub(crate) struct CleanStates {
    directory: PathBuf,
    boot_id: String,
}

fn digest(of: &impl Debug) -> String {
    hex::encode(&Sha256::digest(format!("{of:?}"))[..8])
}

impl CleanState {
    pub(crate) fn at(directory: PathBuf) -> Self {
        Self(directory)
    }

    /// QEMU's state, without libvirt's header.
    pub(crate) fn memory(&self) -> PathBuf {
        self.0.join("state")
    }

    pub(crate) fn disk(&self) -> PathBuf {
        self.0.join("overlay")
    }

    pub(crate) fn firmware_variables(&self) -> PathBuf {
        self.0.join("firmware")
    }

    fn boot_id(&self) -> PathBuf {
        self.0.join("boot")
    }

    pub(crate) fn create(&self) -> Result<(), FileError> {
        files::make_passable_dir(&self.0)
    }

    pub(crate) fn remove(&self) {
        // This goes first, so that a half-removed state is not cloned.
        let _ = fs::remove_file(self.boot_id());
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl CleanStates {
    pub(crate) fn at(directory: PathBuf, boot_id: String) -> Result<Self, FileError> {
        files::make_passable_dir(&directory).and(Ok(Self { directory, boot_id }))
    }

    /// `build` is all that tells the image's guests from others, and `board` the rest of the machine.
    pub(crate) fn place(&self, build: &str, board: &impl Debug) -> CleanState {
        CleanState(self.directory.join(format!("{}-{}", digest(&build), digest(board))))
    }

    /// Notes the use, if the state is there.
    pub(crate) fn take_up(&self, state: &CleanState) -> bool {
        let touch = || File::open(state.boot_id())?.set_modified(SystemTime::now());
        self.is_whole(state) && touch().is_ok()
    }

    fn is_whole(&self, state: &CleanState) -> bool {
        fs::read_to_string(state.boot_id())
            .is_ok_and(|it| it == self.boot_id || durable::is_marked(&state.0))
    }

    /// If another VM has made the same state meanwhile, that one stays.
    pub(crate) fn publish(&self, draft: &CleanState, state: &CleanState) -> Result<(), FileError> {
        fs::write(draft.boot_id(), &self.boot_id).on("write", &draft.boot_id())?;
        if self.is_whole(state) {
            draft.remove();
            return Ok(());
        }
        state.remove();
        fs::rename(&draft.0, &state.0).on("create", &state.0)?;
        let directory = state.0.clone();
        tokio::task::spawn_blocking(move || {
            durable::sync(&directory).and_then(|()| durable::mark(&directory))
        });
        Ok(())
    }

    /// Keeps the most recently used states of these builds.
    pub(crate) fn sweep(&self, builds: &[String]) {
        let builds = Vec::from_iter(builds.iter().map(digest));
        let is_offered = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            builds.iter().any(|build| name.starts_with(build))
        };
        let idle_time = |state: &CleanState| {
            let used = state.boot_id().metadata().and_then(|it| it.modified()).ok()?;
            let idle = used.elapsed().unwrap_or_default();
            (idle < EXPIRY && is_offered(&state.0) && self.is_whole(state)).then_some(idle)
        };
        let all = files::entries(&self.directory).map(CleanState);
        let mut all = Vec::from_iter(all.map(|state| (idle_time(&state), state)));
        all.sort_by_key(|(idle, _)| idle.unwrap_or(Duration::MAX));
        for (rank, (idle, state)) in all.into_iter().enumerate() {
            if idle.is_none() || rank >= MOST_STATES {
                state.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(states: &CleanStates, build: &str, board: usize, idle: Duration) -> CleanState {
        let state = states.place(build, &board);
        state.create().unwrap();
        fs::write(state.boot_id(), &states.boot_id).unwrap();
        File::open(state.boot_id()).unwrap().set_modified(SystemTime::now() - idle).unwrap();
        state
    }

    #[test]
    fn replaced_expired_and_least_recently_used_states_go() {
        let directory = tempfile::tempdir().unwrap();
        let states = CleanStates::at(directory.path().into(), "boot".into()).unwrap();
        let hours = |count: usize| Duration::from_secs(3600) * count as u32;
        let kept = Vec::from_iter((0..=MOST_STATES).map(|it| add(&states, "new", it, hours(it))));
        let others = [add(&states, "old", 0, hours(0)), add(&states, "new", 99, EXPIRY)];
        assert!(states.take_up(&kept[MOST_STATES]));
        states.sweep(&["new".into()]);
        assert_eq!(kept.iter().position(|it| !it.0.exists()), Some(MOST_STATES - 1));
        assert_eq!(files::entries(directory.path()).count(), MOST_STATES);
        assert!(others.iter().all(|it| !it.0.exists()));
    }

    #[test]
    fn only_a_synced_state_outlives_a_reboot() {
        let directory = tempfile::tempdir().unwrap();
        let boot = |id: &str| CleanStates::at(directory.path().into(), id.into()).unwrap();
        let state = add(&boot("first"), "build", 0, Duration::ZERO);
        assert!(boot("first").take_up(&state) && !boot("second").take_up(&state));
        durable::mark(&state.0).unwrap();
        assert!(boot("second").take_up(&state));
    }
}
