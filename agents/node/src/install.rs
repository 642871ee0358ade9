//! The install worker: takes one `Install` from the agent on its standard input, and reports.

use std::io::{self, Write};
use std::path::Path;

use bytes::BytesMut;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{getpgrp, getpid};
use topcluster_addl::{Installation, Package};
use topcluster_installer::{InstallError, InstallRoot, Surroundings as _};
use topcluster_model::{InstallMethod, Stream};
use topcluster_protocol::node::{
    AgentToWorker, CHUNK_BYTES, Call, Install, InstalledApp, NodeOrder, NodeReport,
};

use crate::error::{Doing, WorkerError};
use crate::log::Log;
use crate::overflow::{Destination, Overflow};
use crate::processes::{Processes, Spared};
use crate::steps::{Master, Surroundings};
use crate::uplink::{self, Orders, Uplink};

pub(crate) async fn work() -> Result<u8, WorkerError> {
    let connection = uplink::take_stdin()?;
    let (uplink, orders, mut driver) = uplink::new();
    let processes = Processes::adopt()?;
    processes.set_shared(true);
    let mut link = std::pin::pin!(driver.run(connection, None));
    let report = tokio::select! {
        report = obey(&uplink, orders) => report,
        () = &mut link => None,
    };
    // Nothing that a step started outlives the worker, whether or not the steps are over.
    processes.set_shared(false);
    processes.kill(&Spared::default()).await;
    let Some(report) = report else {
        // The installer's thread may be about to start another step, so the whole group is killed.
        if getpgrp() == getpid() {
            let _ = killpg(getpid(), Signal::SIGKILL);
        }
        return Err(WorkerError::Abandoned);
    };
    uplink.report(report);
    uplink.hang_up();
    link.await;
    Ok(0)
}

async fn obey(uplink: &Uplink, mut orders: Orders) -> Option<NodeReport> {
    let AgentToWorker::Order(NodeOrder::Install(install)) = orders.recv().await? else {
        return None;
    };
    let digest = install.installation.digest.clone();
    let dismissed = async { while let Some(AgentToWorker::Order(_)) = orders.recv().await {} };
    tokio::select! {
        result = run(uplink, *install) => Some(result.unwrap_or_else(|error| {
            NodeReport::InstallFailed { digest, reason: error.to_string(), worker_died: false }
        })),
        () = dismissed => None,
    }
}

async fn run(uplink: &Uplink, install: Install) -> Result<NodeReport, WorkerError> {
    let digest = &install.installation.digest;
    let destination = Destination::new(uplink, Stream::Deploy, digest, Overflow::Dropped);
    let (log, spool) = Log::spooled(destination, &std::env::temp_dir())
        .doing("make a spool for the deploy log")?;
    // Each node installs by itself, so there are no barriers.
    let (mut surroundings, _permit) = Surroundings::new(uplink.clone(), spool, None);
    let result = tokio::task::spawn_blocking(move || carry_out(&install, &mut surroundings)).await;
    log.finish().await;
    Ok(result.doing("run the installer")??)
}

fn carry_out(
    install: &Install,
    surroundings: &mut Surroundings,
) -> Result<NodeReport, InstallError> {
    let Install { installation, method, root, evict, cores } = install;
    let site = InstallRoot::new(root);
    for digest in evict {
        if let Err(error) = site.remove(digest, surroundings) {
            surroundings.log(format!("warning: while making room: {error}\n").as_bytes());
        }
    }
    let mut offers_build = *method == InstallMethod::BuildAndKeep;
    let installed = if *method == InstallMethod::Unpack {
        let read = |offset| Call::ReadBuild { digest: installation.digest.clone(), offset };
        let mut kept = surroundings.master.clone().download(read);
        site.unpack(installation, &mut kept, *cores, surroundings).or_else(|error| {
            surroundings.log(format!("warning: building afresh, because {error}\n").as_bytes());
            // The new build replaces the damaged one, if the master trusts this node.
            offers_build = true;
            site.build(installation, *cores, surroundings)
        })
    } else {
        site.build(installation, *cores, surroundings)
    }?;
    let build_kept = offers_build
        && upload(&site, installation, surroundings.master.clone())
            .map_err(|error| {
                surroundings.log(format!("warning: the build is not kept: {error}\n").as_bytes());
            })
            .is_ok();
    let app = InstalledApp { digest: installed.digest, size_mib: installed.size_mib };
    Ok(NodeReport::Installed { app, build_kept })
}

fn upload(
    site: &InstallRoot,
    installation: &Installation,
    master: Master,
) -> Result<(), WorkerError> {
    let digest = &installation.digest;
    let mut upload = Upload { master, digest, offset: 0, unsent: BytesMut::new() };
    site.pack(installation, &mut upload)?;
    Ok(upload.send(true).doing("send the end of the build")?)
}

struct Upload<'a> {
    master: Master,
    digest: &'a str,
    offset: u64,
    unsent: BytesMut,
}

impl Upload<'_> {
    fn send(&mut self, last: bool) -> io::Result<()> {
        let (offset, data) = (self.offset, self.unsent.split().freeze());
        self.offset += data.len() as u64;
        let write = Call::WriteBuild { digest: self.digest.into(), offset, data, last };
        self.master.call(write).map(drop)
    }
}

impl Write for Upload<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == CHUNK_BYTES {
            self.send(false)?;
        }
        let count = data.len().min(CHUNK_BYTES - self.unsent.len());
        self.unsent.extend_from_slice(&data[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn uninstall(root: &Path, digest: &str) -> Result<u8, InstallError> {
    InstallRoot::new(root).remove(digest, &mut Alone).map(|()| 0)
}

struct Alone;

impl topcluster_installer::Surroundings for Alone {
    fn fetch(&mut self, _: &Package, _: &mut std::fs::File) -> io::Result<()> {
        let reason = "nothing can be fetched while an application is being removed";
        Err(io::Error::new(io::ErrorKind::Unsupported, reason))
    }

    fn barrier(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn log(&mut self, text: &[u8]) {
        let _ = io::stderr().write_all(text);
    }
}
