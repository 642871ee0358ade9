//! JSDL's `DataStaging`.

use topcluster_model::setup::Setup;
use topcluster_model::staging::{Creation, Source, Target, Transfer};
use topcluster_xml::Element;

use crate::element::Jsdl;
use crate::error::{ReadError, Result};
use crate::file_systems;
use crate::limits::MAX_TRANSFERS;
use crate::location::{self, honoured};
use crate::notes::Notes;

pub(crate) fn read(job: &Element, setup: &mut Setup, notes: &mut Notes) -> Result<Vec<Transfer>> {
    if let Some(extra) = job.all(&["DataStaging"]).nth(MAX_TRANSFERS) {
        let what = "the number of <DataStaging> elements";
        return Err(ReadError::over_limit(extra, what, MAX_TRANSFERS as u64));
    }
    job.all(&["DataStaging"]).map(|element| transfer(element, setup, notes)).collect()
}

fn transfer(element: &Element, setup: &mut Setup, notes: &mut Notes) -> Result<Transfer> {
    let name = element.word(&["FileName"])?;
    let name = name.ok_or_else(|| ReadError::missing(element, "a <FileName>"))?;
    let file_system = element.word(&["FilesystemName"])?;
    let mut transfer = Transfer {
        name: honoured(location::name(&name.value), name.line, notes).unwrap_or_default(),
        file_system: file_system
            .and_then(|name| file_systems::find(setup, &name.value, name.line, notes)),
        creation: element.find(&["CreationFlag"])?.map_or(Ok(Creation::Overwrite), creation)?,
        delete: is_true(element.find(&["DeleteOnTermination"])?)?,
        ..Transfer::default()
    };
    if is_true(extension(element, "HandleAsArchive"))? {
        let sentence =
            "<HandleAsArchive> is not supported: stage a directory, or unpack in the job";
        notes.cannot_honour(element, sentence.into());
    }
    let login = extension(element, "Credential").and_then(|found| login(found, notes));
    let (source, target) = (element.word(&["Source", "URI"])?, element.word(&["Target", "URI"])?);
    let inline = extension(element, "InlineData");
    transfer.source = match (inline, &source) {
        (Some(data), _) => Some(Source::Inline(data.text.clone())),
        (None, Some(uri)) => {
            honoured(location::source(&uri.value, login.as_deref()), uri.line, notes)
        }
        // In ARC, a source without a URI is the submitter's file of the same name.
        (None, None) => element.find(&["Source"])?.map(|_| Source::Submitter(name.value, None)),
    };
    // The same goes for a target. A file with neither is kept, unless it is to be deleted.
    let is_kept = element.find(&["Target"])?.is_some()
        || (source.is_none() && transfer.source.is_none() && !transfer.delete);
    transfer.target = match target {
        Some(uri) => honoured(location::target(&uri.value, login.as_deref()), uri.line, notes),
        None => is_kept.then(|| Target::Submitter(transfer.name.clone())),
    };
    location::check(&transfer, element.position.line, notes);
    Ok(transfer)
}

/// A child in any namespace.
fn extension<'a>(parent: &'a Element, name: &str) -> Option<&'a Element> {
    parent.children.iter().find(|child| child.name == name)
}

fn is_true(element: Option<&Element>) -> Result<bool> {
    element.map_or(Ok(false), |element| element.boolean(&element.text))
}

fn creation(element: &Element) -> Result<Creation> {
    match element.text.trim().to_ascii_lowercase().as_str() {
        "overwrite" => Ok(Creation::Overwrite),
        "append" => Ok(Creation::Append),
        "dontoverwrite" => Ok(Creation::DontOverwrite),
        other => Err(ReadError::invalid(element, other, "overwrite, append or dontOverwrite")),
    }
}

/// Reads the login in a `Credential` of the HPC File Staging Profile.
fn login(credential: &Element, notes: &mut Notes) -> Option<String> {
    let part = |name| Some(extension(extension(credential, "UsernameToken")?, name)?.text.trim());
    let login = part("Username").map(|user| format!("{user}:{}", part("Password").unwrap_or("")));
    if login.is_none() {
        let sentence = "a <Credential> is supported only as a <UsernameToken> with a <Username>";
        notes.cannot_honour(credential, sentence.into());
    }
    login
}
