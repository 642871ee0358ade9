//! The keepers that were connected, kept on disk so that a restarted agent knows whom to wait for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::events::KeeperKey;

const FILE_NAME: &str = "keepers.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct KeeperFile {
    format: u32,
    keepers: BTreeSet<KeeperKey>,
}

/// No keeper outlives a power cut, so the file is not synced, and a damaged one counts as empty.
pub(crate) async fn load(state_dir: &Path) -> BTreeSet<KeeperKey> {
    let text = tokio::fs::read(state_dir.join(FILE_NAME)).await.unwrap_or_default();
    match serde_json::from_slice(&text) {
        Ok(KeeperFile { format: FORMAT, keepers }) => keepers,
        _ => BTreeSet::new(),
    }
}

pub(crate) async fn store_changes(
    state_dir: PathBuf,
    mut keepers: watch::Receiver<BTreeSet<KeeperKey>>,
) {
    let path = state_dir.join(FILE_NAME);
    while keepers.changed().await.is_ok() {
        let keepers = keepers.borrow_and_update().clone();
        store(&path, &KeeperFile { format: FORMAT, keepers }).await;
    }
}

/// Replaces a file that only a restarted agent reads, so a failure does not stop this one.
pub(crate) async fn store(path: &Path, value: &impl Serialize) {
    let (draft, text) = (path.with_extension("new"), serde_json::to_vec(value));
    let replace = async {
        tokio::fs::write(&draft, text?).await?;
        tokio::fs::rename(&draft, path).await
    };
    if let Err(error) = replace.await {
        tracing::warn!("{} cannot be written: {error}", path.display());
    }
}
