//! Turns one statement into what the installer does.

use std::path::{Path, PathBuf};

use crate::bundle::Bundle;
use crate::document::{Kind, Statement};
use crate::error::{Cause, Error};
use crate::expand::Scope;
use crate::local::{self, LocalFile};
use crate::mirrors::{Mirror, mirrors};
use crate::plan::{EnvChange, Operation, Package};
use crate::platform::Platform;
use crate::shell;

/// The kernel's bound on one argument, less room for the installer's preamble.
const MAX_SCRIPT_BYTES: usize = 120 << 10;

pub(crate) struct Context<'a> {
    pub bundle: &'a Bundle,
    pub scope: &'a Scope<'a>,
    pub prefix: &'a Path,
    pub platform: Option<&'a Platform>,
    pub is_trial: bool,
    pub statement: &'a Statement,
}

impl Context<'_> {
    pub(crate) fn operations(&self) -> Result<Vec<Operation>, Error> {
        let Statement { kind, text, at, .. } = self.statement;
        Ok(vec![match kind {
            Kind::Run => self.run()?,
            Kind::Fetch => return self.fetch(),
            Kind::Unpack => Operation::Unpack {
                from: self.path("from")?,
                to: self.path_or("to", ".")?,
                strip: self.number("strip", 10, 0)?,
            },
            Kind::Copy => Operation::Copy { from: self.path("from")?, to: self.path("to")? },
            Kind::Write => {
                let mode = self.number("mode", 8, 0o644)?;
                if mode > 0o777 {
                    return Err(at.invalid("`mode` is at most 777"));
                }
                let end = if text.is_empty() { "" } else { "\n" };
                let text = self.scope.text(text, at)? + end;
                Operation::Write { to: self.path("to")?, text, mode }
            }
            Kind::Env => Operation::Env(self.env()?),
            Kind::Barrier => Operation::Barrier,
            Kind::Unsupported => {
                let reason = self.scope.text(text, at)?;
                let Some(platform) = self.platform else { return Ok(Vec::new()) };
                return Err(at.error(Cause::Unsupported { platform: platform.to_string(), reason }));
            }
            Kind::Actionref | Kind::If => return Ok(Vec::new()),
        }])
    }

    fn run(&self) -> Result<Operation, Error> {
        let Statement { text, at, .. } = self.statement;
        let pieces = self.scope.pieces(text, at)?;
        let shell::Script { script, values } = shell::compose(&pieces).map_err(|c| at.error(c))?;
        if script.len() > MAX_SCRIPT_BYTES {
            return Err(at.too_many("bytes in a <run>", MAX_SCRIPT_BYTES));
        }
        Ok(Operation::Run { script, values, directory: self.path_or("dir", "")? })
    }

    fn env(&self) -> Result<EnvChange, Error> {
        let at = &self.statement.at;
        let name = self.value("name")?;
        if let Some(name) = name.as_ref().filter(|name| !shell::is_variable_name(name)) {
            return Err(at.invalid(format!("`{name}` cannot name an environment variable")));
        }
        match (name, self.value("value")?, self.value("prepend")?, self.value("file")?) {
            (Some(name), Some(value), None, None) => Ok(EnvChange::Set { name, value }),
            (Some(name), None, Some(value), None) => Ok(EnvChange::Prepend { name, value }),
            (None, None, None, Some(file)) => Ok(EnvChange::Load { file: self.prefix.join(file) }),
            _ => Err(at.invalid("<env> takes `name` with `value` or `prepend`, or else `file`")),
        }
    }

    fn fetch(&self) -> Result<Vec<Operation>, Error> {
        let at = &self.statement.at;
        let has = |name| self.statement.get(name).is_some();
        if has("list") && !has("url") && !has("sha256") {
            let optional = self.statement.flag("optional").unwrap_or(false);
            let (list, to) = (self.path("list")?, self.path_or("to", ".")?);
            return Ok(vec![Operation::FetchList { list, to, optional }]);
        }
        let mirrors = mirrors(self.scope, self.statement)?;
        let Some(first) = mirrors.first().filter(|_| !has("list") && !has("optional")) else {
            return Err(at.invalid("<fetch> takes `url` with `sha256`, or `list` with `optional`"));
        };
        let name = first.url.split(['?', '#']).next().and_then(|path| Path::new(path).file_name());
        let to = self.path_or("to", name.and_then(|name| name.to_str()).unwrap_or("download"))?;
        let sha256 = self.sha256()?;

        let (mut urls, mut files, mut failure) = (Vec::new(), None, None);
        for Mirror { url, local } in mirrors {
            let Some((document, path)) = local else {
                if !["http://", "https://", "ftp://"].iter().any(|scheme| url.starts_with(scheme)) {
                    return Err(
                        at.invalid(format!("cannot fetch {url}: use http, https, ftp or file"))
                    );
                }
                urls.push(url);
                continue;
            };
            match self.local_files(document, &path, sha256.as_deref()) {
                Ok(Some(found)) => files = files.or(Some(found)),
                Ok(None) => urls.extend(self.beside(document, &path)),
                Err(cause) => failure = failure.or(Some(cause)),
            }
        }
        match (files, failure) {
            (Some(files), _) => Ok(files.iter().map(|file| fetch_local(file, &to)).collect()),
            (None, Some(cause)) if urls.is_empty() => Err(at.error(cause)),
            (None, _) => {
                let package = Package { urls, sha256 };
                Ok(vec![Operation::Fetch { package, to, executable: false }])
            }
        }
    }

    fn sha256(&self) -> Result<Option<String>, Error> {
        let given = self.value("sha256")?.map(|text| text.trim().to_lowercase());
        match given.filter(|text| !text.is_empty()) {
            Some(text) if text.len() != 64 || hex::decode(&text).is_err() => {
                let message = format!("bad checksum: a sha256 has 64 hex digits, unlike `{text}`");
                Err(self.statement.at.invalid(message))
            }
            sha256 => Ok(sha256),
        }
    }

    /// Returns `None` for a path from a trial's values, which is read when the step runs.
    fn local_files(
        &self,
        document: usize,
        written: &str,
        expected: Option<&str>,
    ) -> Result<Option<&[LocalFile]>, Cause> {
        let path = written.to_owned();
        let files = match self.bundle.local.find(document, written).map(|found| &found.files) {
            Some(Ok(files)) => files,
            Some(Err(why)) => return Err(Cause::Unreadable { path, reason: why.0.clone() }),
            None if self.is_trial => return Ok(None),
            None => {
                return Err(Cause::Invalid(format!(
                    "the local path {path} depends on the node or the job; choose files with <if>"
                )));
            }
        };
        match (expected, files.as_slice()) {
            (None, _) => Ok(Some(files)),
            (Some(expected), [file]) if file.within.as_os_str().is_empty() => {
                let found = file.package.sha256.clone();
                if found == expected {
                    return Ok(Some(files));
                }
                Err(Cause::Checksum { path, expected: expected.to_owned(), found })
            }
            _ => Err(Cause::Invalid(format!("{path} is a directory, which has no sha256"))),
        }
    }

    fn beside(&self, document: usize, path: &str) -> Option<String> {
        Some(local::url_of(&self.bundle.documents.get(document)?.beside(path)?))
    }

    fn value(&self, attribute: &str) -> Result<Option<String>, Error> {
        let expand = |text| self.scope.text(text, &self.statement.at);
        self.statement.get(attribute).map(expand).transpose()
    }

    fn path(&self, attribute: &str) -> Result<PathBuf, Error> {
        let path = self.value(attribute)?.filter(|path| !path.is_empty()).map(PathBuf::from);
        path.ok_or_else(|| self.statement.at.invalid(format!("`{attribute}` is empty")))
    }

    fn path_or(&self, attribute: &str, default: &str) -> Result<PathBuf, Error> {
        self.statement.get(attribute).map_or(Ok(default.into()), |_| self.path(attribute))
    }

    fn number(&self, attribute: &str, radix: u32, default: u32) -> Result<u32, Error> {
        let Some(text) = self.value(attribute)? else { return Ok(default) };
        u32::from_str_radix(text.trim(), radix).map_err(|_| {
            let kind = if radix == 8 { "an octal" } else { "a whole" };
            self.statement.at.invalid(format!("`{attribute}` is {kind} number, unlike `{text}`"))
        })
    }
}

fn fetch_local(file: &LocalFile, to: &Path) -> Operation {
    let urls = vec![local::url_of(&file.package.path)];
    Operation::Fetch {
        package: Package { urls, sha256: Some(file.package.sha256.clone()) },
        to: to.components().chain(file.within.components()).collect(),
        executable: file.executable,
    }
}
