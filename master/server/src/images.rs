//! The images directory of the master's machine, from which hosts copy what was built there.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use topcluster_control::{Command, Control};
use topcluster_protocol::site_image::Stock;
use topcluster_protocol::ticks;
use topcluster_protocol::tls::Credential;
use topcluster_revisions::{Directory, Local, Survey};
use tracing::warn;

use crate::error::MasterError;
use crate::master::Master;

const RESCAN: Duration = Duration::from_secs(3);

/// Ends only when the master does.
pub(crate) fn serve(
    master: Master,
    listener: TcpListener,
    credential: Credential,
) -> io::Result<impl Future<Output = ()>> {
    let (address, (whole, revisions)) = (listener.local_addr()?, watch::channel(Vec::new()));
    Ok(async move {
        tokio::select! {
            () = topcluster_revisions::serve(listener, credential, revisions, None) => {}
            _ = keep_stock(&master, address, &whole) => {}
        }
    })
}

async fn keep_stock(
    master: &Master,
    address: SocketAddr,
    served: &watch::Sender<Vec<Local>>,
) -> Result<(), MasterError> {
    let (mut told, mut warned, mut scans) = (None, Vec::new(), ticks(RESCAN));
    loop {
        let plan = master.state.read(|control: &Control| control.masters_image_plan().cloned());
        let (plan, path) =
            (plan.await?.unwrap_or_default(), master.config().images.directory.clone());
        let look = move || (Directory(&path).tidy(&plan), Directory(&path).survey(&plan));
        let (untidy, Survey { latest, others, originals, faults }) = spawn_blocking(look).await?;
        let left_out = faults.iter().map(|(_, fault)| format!("an image is left out: {fault}"));
        let warnings = Vec::from_iter(left_out.chain(untidy.iter().map(ToString::to_string)));
        warnings.iter().filter(|it| !warned.contains(*it)).for_each(|warning| warn!("{warning}"));
        warned = warnings;

        let named = latest.iter().map(|local| local.revision.id()).collect();
        let locals = [latest, others].concat();
        let whole = locals.iter().map(|local| local.revision.clone()).collect();
        served.send_replace(locals);
        let stock =
            Stock { port: Some(address.port()), whole, originals, named, ..Stock::default() };
        if told.replace(stock.clone()).as_ref() != Some(&stock) {
            master.state.tell(Command::MasterHas(Box::new(stock))).await;
        }
        scans.tick().await;
    }
}
