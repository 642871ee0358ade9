//! `FileSystem`, and the values that name a path within one.

use topcluster_model::setup::{FileSystem, Mount, Setup, Slot};
use topcluster_xml::Element;

use crate::element::{Jsdl, Sections};
use crate::error::{ReadError, Result, quote};
use crate::notes::Notes;
use crate::posix;

const MAX_FILE_SYSTEMS: usize = 64;

pub(crate) fn read(sections: Sections, setup: &mut Setup, notes: &mut Notes) -> Result<()> {
    for element in sections.resources.iter().flat_map(|section| section.all(&["FileSystem"])) {
        if setup.file_systems.len() == MAX_FILE_SYSTEMS {
            let what = "the number of file systems";
            return Err(ReadError::over_limit(element, what, MAX_FILE_SYSTEMS as u64));
        }
        setup.file_systems.push(declared(element, notes)?);
    }
    let mut arguments = 0..;
    for element in sections.program.iter().flat_map(|program| &program.children) {
        let slot = match element.name.as_str() {
            _ if element.is_vendors() => continue,
            "Executable" => Slot::Executable,
            "Argument" => Slot::Argument(arguments.next().unwrap_or_default()),
            "Environment" => Slot::Variable(element.setting("name").unwrap_or_default().into()),
            "WorkingDirectory" => Slot::WorkingDirectory,
            "Input" => Slot::Input,
            "Output" => Slot::Output,
            "Error" => Slot::Error,
            _ => continue,
        };
        if let Some(name) = element.setting("filesystemName").filter(|name| !name.is_empty())
            && let Some(place) = find(setup, name, element.position.line, notes)
        {
            setup.rooted.push((slot, place));
        }
    }
    Ok(())
}

fn declared(element: &Element, notes: &mut Notes) -> Result<FileSystem> {
    let name =
        element.setting("name").ok_or_else(|| ReadError::missing(element, "a name attribute"))?;
    if let Some(source) = element.word(&["MountSource"])? {
        let sentence = "<MountSource> is not supported: a job cannot mount file systems";
        notes.cannot_honour_on(source.line, sentence.into());
    }
    let kind = element.word(&["FileSystemType"])?.map(|kind| kind.value.to_lowercase());
    let is_temporary = matches!(kind.as_deref(), Some("temporary" | "spool"));
    let mount = match element.word(&["MountPoint"])? {
        Some(point) => Some(Mount::At(point.value)),
        None => well_known(name).or(is_temporary.then_some(Mount::Private)),
    };
    if mount.is_none() {
        let sentence = format!(
            "the file system {} needs a <MountPoint>, unless it is temporary or named HOME, ROOT, \
             SCRATCH or TMP",
            quote(name)
        );
        notes.cannot_honour(element, sentence);
    }
    let free_bytes = posix::amount(element, "DiskSpace")?.map_or(0, |bytes| bytes.value.least());
    Ok(FileSystem { name: name.into(), mount: mount.unwrap_or(Mount::Private), free_bytes })
}

fn well_known(name: &str) -> Option<Mount> {
    match name.to_ascii_uppercase().as_str() {
        "HOME" => Some(Mount::Home),
        "ROOT" => Some(Mount::At("/".into())),
        "SCRATCH" | "TMP" => Some(Mount::Private),
        _ => None,
    }
}

/// A well-known file system need not be declared.
pub(crate) fn find(setup: &mut Setup, name: &str, line: u32, notes: &mut Notes) -> Option<usize> {
    let known = &mut setup.file_systems;
    known.iter().position(|known| known.name == name).or_else(|| {
        let Some(mount) = well_known(name) else {
            notes.cannot_honour_on(line, format!("no <FileSystem> is named {}", quote(name)));
            return None;
        };
        known.push(FileSystem { name: name.into(), mount, free_bytes: 0 });
        Some(known.len() - 1)
    })
}
