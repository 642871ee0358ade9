//! `topcluster backup` and `topcluster restore`.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use topcluster_server::Config;

use crate::client::{Client, ClientError};
use crate::error::{CliError, Result};
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct Backup {
    /// Such as site.tar.zst
    file: PathBuf,
    /// Leave out the jobs' output
    #[arg(long)]
    without_logs: bool,
}

#[derive(clap::Args)]
pub(crate) struct Restore {
    file: PathBuf,
    /// The master's configuration, whose `state_dir` must be empty
    #[arg(long, value_name = "FILE", default_value = "/etc/topcluster/master.toml")]
    config: PathBuf,
}

impl Backup {
    /// An earlier file of that name is replaced only by a whole backup.
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let Self { file, without_logs } = self;
        let directory = file.parent().unwrap_or(Path::new("."));
        let partial = NamedTempFile::new_in(directory).map_err(CliError::unreadable(directory))?;
        let mut archive = client.stream(&format!("/backup?without_logs={without_logs}")).await?;
        let mut out = tokio::fs::File::from_std(partial.reopen()?);
        while let Some(piece) = archive.chunk().await.map_err(ClientError::from)? {
            out.write_all(&piece).await?;
        }
        out.flush().await?;
        let bytes = out.metadata().await?.len();
        out.sync_all().await?;
        partial.persist(&file).map_err(io::Error::from).map_err(CliError::unreadable(&file))?;
        Ok(format.done(format_args!("Wrote {} ({} KiB)", file.display(), bytes.div_ceil(1024)))?)
    }
}

impl Restore {
    pub(crate) fn execute(self, format: Format) -> Result<()> {
        topcluster_server::restore(&Config::load(&self.config)?, &self.file)?;
        let message = "Restored. Jobs that may have run since the backup are held until `release` \
            or `nodes unpause`";
        Ok(format.done(message)?)
    }
}
