//! Health checks. An instance gets connections from its first success until it has failed several
//! in a row, so that one slow answer does not shift its load onto the others.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use topcluster_model::Exit;
use topcluster_model::service::Health;

use super::http;
use super::instance::{Failure, Instance};
use super::proxy::Backend;

const FAILURES_IN_A_ROW: u32 = 3;
const CHECK_LIMIT: Duration = Duration::from_secs(5);
const FIRST_CHECK: Duration = Duration::from_millis(50);
/// A process that is asked nothing has to last this long.
const PROBATION: Duration = Duration::from_secs(1);

impl Instance {
    /// Offers the backend once it is healthy, and returns when it is not.
    pub(super) async fn watch_health(&self, backend: &Arc<Backend>) -> Failure {
        let (start, limit) = (Instant::now(), self.program.start_within);
        sleep(if self.program.health == Health::Process { PROBATION } else { FIRST_CHECK }).await;
        while let Err(reason) = self.check(backend.address).await {
            if start.elapsed() > limit {
                return Failure::NeverHealthy(limit, reason);
            }
            sleep((start.elapsed() / 4).min(self.shared.pace().interval)).await;
        }
        self.proxy.add(backend.clone());
        self.shared.news.notify_one();
        let mut failures = 0;
        loop {
            sleep(self.shared.pace().interval).await;
            match self.check(backend.address).await {
                Ok(()) => failures = 0,
                Err(_) if failures + 1 < FAILURES_IN_A_ROW => failures += 1,
                Err(reason) => return Failure::Unhealthy(reason),
            }
        }
    }

    async fn check(&self, address: SocketAddr) -> Result<(), String> {
        let check = async {
            match &self.program.health {
                Health::Process => Ok(()),
                Health::Port => match TcpStream::connect(address).await {
                    Ok(_) => Ok(()),
                    Err(cause) => Err(format!("cannot connect to $PORT on 127.0.0.1: {cause}")),
                },
                Health::Http(path) => {
                    let url = format!("http://{address}{path}");
                    let answer = http::get(&self.shared, &url, CHECK_LIMIT, |_| Ok(())).await;
                    answer.map_err(|error| format!("GET {path}: {error}"))
                }
                Health::Command(script) => {
                    let spawned = self.shared.spawn(self.command(script, address));
                    let (_group, exit) = spawned.map_err(|error| error.to_string())?;
                    match exit.await {
                        Exit::Code(0) => Ok(()),
                        exit => Err(format!("the command exited with code {}", exit.code())),
                    }
                }
            }
        };
        let late = |_| Err(format!("no answer in {CHECK_LIMIT:?}"));
        timeout(CHECK_LIMIT, check).await.unwrap_or_else(late)
    }
}
