//! The worker that gives an admin a shell in a guest.

use std::path::Path;
use std::process::Command;

use nix::unistd::Pid;
use topcluster_protocol::node::{AgentToWorker, Call, NodeOrder};
use topcluster_protocol::terminal::AdminShell;

use crate::error::{Cannot, Doing};
use crate::terminal::Terminal;
use crate::uplink::{self, Orders, Uplink};

pub(crate) async fn work() -> Result<u8, Cannot> {
    let connection = uplink::take_stdin()?;
    let (uplink, orders, mut driver) = uplink::new();
    tokio::select! {
        served = serve(&uplink, orders) => served.map(|()| 0),
        () = driver.run(connection, None) => Ok(1),
    }
}

async fn serve(uplink: &Uplink, mut orders: Orders) -> Result<(), Cannot> {
    let Some(AgentToWorker::Order(NodeOrder::Enter(AdminShell { session, size }))) =
        orders.recv().await
    else {
        return Ok(());
    };
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let mut command = Command::new(shell);
    // Errors are merged into the output, since only one stream goes back.
    command.args(["-c", r#"exec "$0" 2>&1"#, shell]).env("TERM", "xterm");
    let terminal = Terminal::open(size, &mut command).doing("open a terminal")?;
    let mut child = tokio::process::Command::from(command).spawn().doing("start a shell")?;
    let Some(leader) = child.id().map(|id| Pid::from_raw(id.cast_signed())) else { return Ok(()) };
    let master = |call| uplink.ask(Call::Terminal { session, call });
    terminal.serve(leader, master, child.wait()).await.map(drop).doing("wait for the shell")
}
