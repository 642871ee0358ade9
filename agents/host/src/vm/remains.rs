//! Clears away what VMs have left, also on a host where none starts or fails any more.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::domain_logs::DomainLogs;
use super::failed::Failed;
use crate::hypervisor::Hypervisor;

const INTERVAL: Duration = Duration::from_secs(3600);

pub(crate) async fn sweep_remains(host: Arc<Hypervisor>) {
    loop {
        let host = host.clone();
        let sweep = move || {
            Failed::new(&host.state_dir, host.config().keep_failed_disks).trim();
            DomainLogs::of_this_host().remove_orphans(&host.vms_dir());
        };
        let _ = spawn_blocking(sweep).await;
        tokio::time::sleep(INTERVAL).await;
    }
}
