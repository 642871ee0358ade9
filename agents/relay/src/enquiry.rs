//! Asking a master about itself, which only the active one answers.

use std::io;
use std::time::Duration;

use futures_util::future::select_all;
use futures_util::{SinkExt, StreamExt};
use tokio::time::{sleep, timeout};
use topcluster_protocol::about::AboutMaster;
use topcluster_protocol::host::{HostToMaster, MasterToHost};
use topcluster_protocol::tls::Credential;
use topcluster_protocol::{FrameError, link};

const PATIENCE: Duration = Duration::from_secs(10);
/// A standby counts the hosts that keep asking it, to learn that the active master is cut off.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum EnquiryError {
    #[error("it is the standby")]
    Standby,
    #[error("it has another credential: {0}")]
    Stranger(io::Error),
    #[error("it was silent for {PATIENCE:?}")]
    Silent,
    #[error("it closed the link")]
    Closed,
    #[error(transparent)]
    Broken(#[from] FrameError),
}

pub async fn enquire(credential: &Credential, address: &str) -> Result<AboutMaster, EnquiryError> {
    let ask = async {
        let stream = credential.connect(address).await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => EnquiryError::Stranger(error),
            _ => FrameError::Io(error).into(),
        })?;
        let mut link = link::<_, MasterToHost, HostToMaster>(stream);
        link.send(HostToMaster::Enquire).await?;
        match link.next().await.transpose()? {
            Some(MasterToHost::About(master)) => Ok(*master),
            Some(MasterToHost::Refused { .. }) => Err(EnquiryError::Standby),
            _ => Err(EnquiryError::Closed),
        }
    };
    timeout(PATIENCE, ask).await.unwrap_or(Err(EnquiryError::Silent))
}

/// Asks all at once, so that a machine that is cut off delays nothing. There must be one at least.
pub(crate) async fn find_active<'a>(masters: &'a [String], credential: &Credential) -> &'a str {
    if let [only] = masters {
        return only;
    }
    let keep_asking = async |address: &str| {
        let mut logged = String::new();
        while let Err(error) = enquire(credential, address).await {
            if std::mem::replace(&mut logged, error.to_string()) != logged {
                tracing::info!("the master at {address} does not serve: {error}");
            }
            sleep(PAUSE).await;
        }
    };
    &masters[select_all(masters.iter().map(|address| Box::pin(keep_asking(address)))).await.1]
}
