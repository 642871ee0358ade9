//! Downloads packages from their mirrors, and sets up every HTTP client of the workspace.

pub mod blocking;
mod client;
mod download;
mod error;
mod ftp;

pub use client::{
    authorities_in, direct_client, machine_authorities, parse_url, proxied_client,
    system_authorities,
};
pub use download::{DownloadError, download, verify_checksum};
pub use error::{HttpError, root_cause};
