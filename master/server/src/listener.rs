//! Accepting connections, for the API and for hosts.

use std::io;
use std::time::Duration;

/// A failure most likely means too few file descriptors, so this waits and tries again.
pub(crate) async fn next_connection<T, F: Future<Output = io::Result<T>>>(
    accept: impl Fn() -> F,
) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
