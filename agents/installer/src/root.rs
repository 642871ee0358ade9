//! The applications under one root.
//!
//! ```text
//! absent --lock, clear leftovers--> steps --> verify --> modulefile --sync, record--> installed
//!    ^                                | failed or killed                                  |
//!    `--------------------------------+---------------- files <-- undeploy <-- record removed
//! ```
//!
//! The record alone says that an application is installed.
//!
//! ```text
//! ROOT/NAME/VERSION-DIGEST/              the prefix
//! ROOT/modulefiles/NAME/VERSION-DIGEST
//! ROOT/.topcluster/{records,locks,work}/
//! ```

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use topcluster_addl::{CORES_VARIABLE, Installation, Operation, Plan, Step};
use topcluster_machine::OnFile;
use topcluster_protocol::node::InstalledApp;

use crate::environment::{SYSTEM_PATH, modulefile_text};
use crate::error::InstallError;
use crate::lock::Lock;
use crate::steps::{Runner, Surroundings};
use crate::{archive, files};

const RECORD_FORMAT: u32 = 1;
/// The fastest level, since a guest may run under emulation.
const COMPRESSION_LEVEL: i32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    name: String,
    version: String,
    prefix: PathBuf,
    size_mib: u64,
    undeploy: Plan,
}

#[derive(Clone, Debug)]
pub struct InstallRoot {
    root: PathBuf,
}

impl InstallRoot {
    /// `root` must be absolute. The first installation creates it.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Lists the installed applications in the order of their digests.
    pub fn installed(&self) -> Result<Vec<InstalledApp>, InstallError> {
        let records = self.state_path("records", "");
        let entries = match fs::read_dir(&records) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.on("read", &records)?,
        };
        let mut installed = Vec::new();
        for entry in entries {
            let name = entry.on("read", &records)?.file_name();
            if let Some(digest) = name.to_str().filter(|name| is_digest(name)) {
                installed.extend(self.find(digest)?);
            }
        }
        installed.sort_by(|a, b| a.digest.cmp(&b.digest));
        Ok(installed)
    }

    /// Runs `deploy`, then `verify`.
    pub fn build(
        &self,
        installation: &Installation,
        cores: u32,
        surroundings: &mut dyn Surroundings,
    ) -> Result<InstalledApp, InstallError> {
        self.install(installation, None, cores, surroundings)
    }

    /// Fills the prefix from what `pack` wrote, runs the steps that act outside it, then `verify`.
    pub fn unpack(
        &self,
        installation: &Installation,
        archive: &mut dyn Read,
        cores: u32,
        surroundings: &mut dyn Surroundings,
    ) -> Result<InstalledApp, InstallError> {
        self.install(installation, Some(archive), cores, surroundings)
    }

    /// Writes the prefix as tar compressed with zstd.
    pub fn pack(
        &self,
        installation: &Installation,
        out: &mut dyn Write,
    ) -> Result<(), InstallError> {
        let Installation { name, version, digest, prefix, .. } = installation;
        let _lock = self.lock(digest)?;
        self.find(digest)?
            .ok_or_else(|| InstallError::NotInstalled(format!("{name}/{version}")))?;
        let write = |out| -> io::Result<()> {
            let mut encoder = zstd::Encoder::new(out, COMPRESSION_LEVEL)?;
            encoder.include_checksum(true)?;
            let mut archive = tar::Builder::new(encoder);
            archive.follow_symlinks(false);
            archive.append_dir_all(".", prefix)?;
            archive.into_inner()?.finish().and_then(Write::flush)
        };
        Ok(write(out).on("pack", prefix)?)
    }

    /// Runs the recorded `undeploy`. The application is gone afterwards even if that fails.
    /// Removing what is not installed does nothing.
    pub fn remove(
        &self,
        digest: &str,
        surroundings: &mut dyn Surroundings,
    ) -> Result<(), InstallError> {
        let _lock = self.lock(digest)?;
        let Some(Record { prefix, undeploy, .. }) = self.record(digest)? else { return Ok(()) };
        let modulefile = self.modulefile(&prefix)?;
        let record = self.state_path("records", digest);
        fs::remove_file(&record).and_then(|()| sync_parent(&record)).on("remove", &record)?;
        let work = self.state_path("work", digest);
        let undeployed =
            recreate(&work).and_then(|()| runner(&work, 1, surroundings).run(&undeploy, |_| true));
        clear(&[&modulefile, &prefix, &work]).and(undeployed)
    }

    fn install(
        &self,
        installation: &Installation,
        kept_build: Option<&mut dyn Read>,
        cores: u32,
        surroundings: &mut dyn Surroundings,
    ) -> Result<InstalledApp, InstallError> {
        let Installation { digest, prefix, deploy, verify, .. } = installation;
        let modulefile = self.modulefile(prefix)?;
        let _lock = self.lock(digest)?;
        if let Some(installed) = self.find(digest)? {
            return Ok(installed);
        }
        let (work, record) = (self.state_path("work", digest), self.state_path("records", digest));
        let attempt = || {
            clear(&[&record, &modulefile])?;
            recreate(prefix)?;
            recreate(&work)?;
            let is_build = kept_build.is_none();
            if let Some(kept) = kept_build {
                let extract = || archive::Target::new(prefix, 0)?.tar(zstd::Decoder::new(kept)?);
                extract().on("unpack the kept build into", prefix)?;
            }
            runner(&work, cores, surroundings).run(deploy, |step| is_build || is_replayed(step))?;
            // Nothing that the build left behind may help the application pass.
            recreate(&work)?;
            runner(&work, cores, surroundings).run(verify, |_| true)?;
            clear(&[&work])?;
            self.commit(installation, &modulefile)
        };
        attempt().inspect_err(|_| {
            // The first error is the one to report, and the next attempt clears again.
            let _ = clear(&[&record, &modulefile, prefix, &work]);
        })
    }

    fn commit(
        &self,
        installation: &Installation,
        modulefile: &Path,
    ) -> Result<InstalledApp, InstallError> {
        let Installation { name, version, digest, prefix, undeploy, .. } = installation.clone();
        let size_mib = files::publish(&prefix).on("publish", &prefix)?.div_ceil(1 << 20);
        modulefile_text(installation)
            .and_then(|text| files::write(modulefile, 0o644, text.as_bytes()))
            .on("write", modulefile)?;

        let path = self.state_path("records", &digest);
        let record = Record { format: RECORD_FORMAT, name, version, prefix, size_mib, undeploy };
        let written = files::replace(&path, 0o644, |file| {
            file.write_all(&serde_json::to_vec(&record)?)?;
            // All that the record vouches for reaches the disk before the record has its name.
            Ok(nix::unistd::syncfs(&*file)?)
        });
        written.and_then(|()| sync_parent(&path)).on("write", &path)?;
        Ok(InstalledApp { digest, size_mib })
    }

    /// A prefix that someone has deleted is not installed, whatever the record says.
    fn find(&self, digest: &str) -> Result<Option<InstalledApp>, InstallError> {
        let record = self.record(digest)?.filter(|record| record.prefix.is_dir());
        Ok(record.map(|record| InstalledApp { digest: digest.into(), size_mib: record.size_mib }))
    }

    fn record(&self, digest: &str) -> Result<Option<Record>, InstallError> {
        let path = self.state_path("records", digest);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.on("read", &path)?,
        };
        let record: serde_json::Value = serde_json::from_slice(&bytes).on("read", &path)?;
        if record["format"] != RECORD_FORMAT {
            let found = record["format"].clone();
            return Err(InstallError::RecordFormat { path, found, expected: RECORD_FORMAT });
        }
        Ok(Some(serde_json::from_value(record).on("read", &path)?))
    }

    fn lock(&self, digest: &str) -> Result<Lock, InstallError> {
        if !is_digest(digest) {
            return Err(InstallError::BadDigest(digest.to_owned()));
        }
        let path = self.state_path("locks", digest);
        Ok(Lock::take(&path).on("lock", &path)?)
    }

    /// The path of the modulefile. Fails unless `prefix` lies under the root, and so is ours to
    /// delete.
    fn modulefile(&self, prefix: &Path) -> Result<PathBuf, InstallError> {
        let within = prefix.strip_prefix(&self.root).ok().filter(|within| {
            archive::confined(within).is_ok_and(|parts| parts.len() == 2)
                && !within.starts_with(".topcluster")
                && !within.starts_with("modulefiles")
        });
        let foreign =
            || InstallError::ForeignPrefix { prefix: prefix.into(), root: self.root.clone() };
        within.map(|within| self.root.join("modulefiles").join(within)).ok_or_else(foreign)
    }

    fn state_path(&self, kind: &str, digest: &str) -> PathBuf {
        self.root.join(".topcluster").join(kind).join(digest)
    }
}

fn is_digest(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_replayed(step: &Step) -> bool {
    step.repeated || matches!(step.operation, Operation::Env(_))
}

fn runner<'a>(work: &'a Path, cores: u32, surroundings: &'a mut dyn Surroundings) -> Runner<'a> {
    let environment = [
        ("PATH".into(), SYSTEM_PATH.into()),
        ("HOME".into(), work.into()),
        ("LANG".into(), "C.UTF-8".into()),
        (CORES_VARIABLE.into(), cores.max(1).to_string().into()),
    ];
    Runner {
        directory: work,
        environment: environment.into(),
        preamble: "umask 022; ",
        surroundings,
    }
}

fn clear(paths: &[&Path]) -> Result<(), InstallError> {
    Ok(paths.iter().try_for_each(|path| files::remove(path).on("remove", path))?)
}

fn recreate(directory: &Path) -> Result<(), InstallError> {
    clear(&[directory])?;
    Ok(files::make_directories(directory).on("create", directory)?)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
