//! `topcluster enter`.

use std::hash::{BuildHasher, RandomState};

use crate::client::{Client, escaped};
use crate::error::CliError;
use crate::terminal::{Attachment, window_size};

pub(crate) async fn execute(client: &Client, vm: &str) -> Result<(), CliError> {
    let session = RandomState::new().hash_one(()).max(1);
    let size = window_size().map(|size| format!("&rows={}&columns={}", size.rows, size.columns));
    let path =
        format!("/cache/{}/terminal?session={session}{}", escaped(vm), size.unwrap_or_default());
    let attachment = Attachment::new(client, path);
    attachment.relay(attachment.connect().await?).await
}
