//! Turns one statement into what the installer does.

use std::path::{Path, PathBuf};

use crate::document::{Kind, Statement};
use crate::error::{Cause, Error};
use crate::expand::{Piece, Scope, join};
use crate::instantiate::Walk;
use crate::local::{self, LocalFile};
use crate::plan::{EnvChange, Operation, Package};
use crate::shell;

/// The kernel's bound on one argument, less room for the installer's preamble.
const MAX_SCRIPT_BYTES: usize = 120 << 10;

pub(crate) struct Mirror {
    url: String,
    /// The document that a local path starts from, and the path.
    pub local: Option<(usize, String)>,
}

/// The words of a `url` attribute. A word belongs to the document in which it begins.
pub(crate) fn mirrors(scope: &Scope<'_>, statement: &Statement) -> Result<Vec<Mirror>, Error> {
    let at = &statement.at;
    let mut words: Vec<(usize, String)> = Vec::new();
    let mut in_word = false;
    for piece in scope.pieces(statement.get("url").unwrap_or_default(), at)? {
        let written_in = match piece {
            Piece::Written { document, .. } => Some(document),
            _ => None,
        };
        for c in join(&[piece], at)?.chars() {
            let is_gap = written_in.is_some() && c.is_whitespace();
            match words.last_mut() {
                _ if is_gap => {}
                Some((_, word)) if in_word => word.push(c),
                _ => words.push((written_in.unwrap_or(0), c.into())),
            }
            in_word = !is_gap;
        }
    }
    let mirror = |(document, url): (usize, String)| Mirror {
        local: local::path_of(&url).map(|path| (document, path)),
        url,
    };
    Ok(words.into_iter().map(mirror).collect())
}

pub(crate) struct Context<'a> {
    pub walk: &'a Walk<'a>,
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
                let text = self.walk.scope.text(text, at)? + end;
                Operation::Write { to: self.path("to")?, text, mode }
            }
            Kind::Env => Operation::Env(self.env()?),
            Kind::Barrier => Operation::Barrier,
            Kind::Unsupported => {
                let reason = self.walk.scope.text(text, at)?;
                let Some(platform) = self.walk.platform else { return Ok(Vec::new()) };
                return Err(at.error(Cause::Unsupported { platform: platform.to_string(), reason }));
            }
            Kind::Actionref | Kind::If => return Ok(Vec::new()),
        }])
    }

    fn run(&self) -> Result<Operation, Error> {
        let Statement { text, at, .. } = self.statement;
        let pieces = self.walk.scope.pieces(text, at)?;
        let shell::Script { script, values } = shell::compose(&pieces).map_err(|c| at.error(c))?;
        if script.len() > MAX_SCRIPT_BYTES {
            return Err(
                at.error(Cause::TooMany { what: "bytes in a <run>", limit: MAX_SCRIPT_BYTES })
            );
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
            (None, None, None, Some(file)) => {
                Ok(EnvChange::Load { file: self.walk.prefix.join(file) })
            }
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
        let mirrors = mirrors(self.walk.scope, self.statement)?;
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

    /// None for a path that only a trial's values gave, and that is read when the step runs.
    fn local_files(
        &self,
        document: usize,
        written: &str,
        expected: Option<&str>,
    ) -> Result<Option<&[LocalFile]>, Cause> {
        let path = written.to_owned();
        let files = match self.walk.bundle.local.find(document, written).map(|found| &found.files) {
            Some(Ok(files)) => files,
            Some(Err(reason)) => return Err(Cause::Unreadable { path, reason: reason.clone() }),
            None if self.walk.is_trial => return Ok(None),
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
        Some(local::url_of(&self.walk.bundle.documents.get(document)?.beside(path)?))
    }

    fn value(&self, attribute: &str) -> Result<Option<String>, Error> {
        let expand = |text| self.walk.scope.text(text, &self.statement.at);
        self.statement.get(attribute).map(expand).transpose()
    }

    fn path(&self, attribute: &str) -> Result<PathBuf, Error> {
        let path = self.value(attribute)?.filter(|path| !path.is_empty()).map(PathBuf::from);
        path.ok_or_else(|| self.statement.at.invalid(format!("`{attribute}` is empty")))
    }

    fn path_or(&self, attribute: &str, default: &str) -> Result<PathBuf, Error> {
        if self.statement.get(attribute).is_some() {
            self.path(attribute)
        } else {
            Ok(default.into())
        }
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
