//! Which element may stand where. Whatever the rest of the crate would pass over is noted here.

use topcluster_xml::Element;

use crate::element::Jsdl;
use crate::error::{Cause, ReadError, excerpt, quote};
use crate::limits::MAX_NOTES;
use crate::notes::Notes;

type Names = &'static [&'static str];

pub(crate) const PROGRAMS: Names =
    &["POSIXApplication", "HPCProfileApplication", "SPMDApplication"];
pub(crate) const FUNCTIONS: Names = &["Values", "LoopInteger", "LoopDouble"];
const EXTENSIONS: Names = &[
    "NodeKind",
    "Queue",
    "Rerunnable",
    "GPUsPerNode",
    "Sizing",
    "CommunicationHeavy",
    "Lambda",
    "Image",
    "Root",
    "SaveImage",
    "Publish",
    "Resumable",
    "TotalTime",
];
const PROSE: Names = &["Description", "JobAnnotation"];
const AMOUNTS: Names = &[
    "IndividualCPUCount",
    "TotalCPUCount",
    "TotalResourceCount",
    "IndividualPhysicalMemory",
    "TotalPhysicalMemory",
    "IndividualCPUTime",
    "TotalCPUTime",
    "IndividualVirtualMemory",
    "TotalVirtualMemory",
    "IndividualDiskSpace",
    "TotalDiskSpace",
    // This comes last, because it belongs in `FileSystem` and not in `Resources`.
    "DiskSpace",
];
const COMMAND: Names = &[
    "Executable",
    "Argument",
    "Input",
    "Output",
    "Error",
    "WorkingDirectory",
    "Environment",
    "WallTimeLimit",
    "UserName",
];
const UNMET_RESOURCES: Names = &["IndividualCPUSpeed", "IndividualNetworkBandwidth"];
const STAGING: Names =
    &["FileName", "FilesystemName", "CreationFlag", "DeleteOnTermination", "Source", "Target"];
/// Vendors' elements of `DataStaging` that are read in any namespace.
const STAGING_EXTENSIONS: Names =
    &["InlineData", "Credential", "HandleAsArchive", "AlwaysStageOut"];
const POSIX_LIMITS: Names = &[
    "FileSizeLimit",
    "CoreDumpLimit",
    "DataSegmentLimit",
    "LockedMemoryLimit",
    "MemoryLimit",
    "OpenDescriptorsLimit",
    "PipeSizeLimit",
    "StackSizeLimit",
    "CPUTimeLimit",
    "ProcessCountLimit",
    "VirtualMemoryLimit",
    "ThreadCountLimit",
];

/// Parents, and the children that they may have. Any other element holds only text.
const CONTENT: &[(Names, &[Names])] = &[
    (&["JobDefinition"], &[&["JobDescription", "Sweep"]]),
    (
        &["JobDescription"],
        &[&["JobIdentification", "Application", "Resources", "DataStaging"], EXTENSIONS],
    ),
    (&["JobIdentification"], &[&["JobName", "JobProject"], PROSE]),
    (&["Application"], &[&["ApplicationName", "ApplicationVersion", "Description"], PROGRAMS]),
    (PROGRAMS, &[COMMAND, POSIX_LIMITS, &["GroupName"]]),
    (
        &["SPMDApplication"],
        &[&["NumberOfProcesses", "ProcessesPerHost", "ThreadsPerProcess", "SPMDVariation"]],
    ),
    (
        &["Resources"],
        &[
            &["CandidateHosts", "ExclusiveExecution", "OperatingSystem", "CPUArchitecture"],
            &["FileSystem"],
            AMOUNTS.split_at(AMOUNTS.len() - 1).0,
            UNMET_RESOURCES,
            EXTENSIONS,
        ],
    ),
    (&["CandidateHosts"], &[&["HostName"]]),
    (
        &["FileSystem"],
        &[&["FileSystemType", "MountPoint", "MountSource", "DiskSpace", "Description"]],
    ),
    (&["DataStaging"], &[STAGING]),
    (&["Source", "Target"], &[&["URI"]]),
    (&["OperatingSystem"], &[&["OperatingSystemType", "OperatingSystemVersion", "Description"]]),
    (&["OperatingSystemType"], &[&["OperatingSystemName"]]),
    (&["CPUArchitecture"], &[&["CPUArchitectureName"]]),
    (AMOUNTS, &[&["Exact", "LowerBoundedRange", "UpperBoundedRange", "Range"]]),
    (&["Range"], &[&["LowerBound", "UpperBound"]]),
    (&["Sweep"], &[&["Assignment", "Sweep"]]),
    (&["Assignment"], &[&["DocumentNode", "FileSweep"], FUNCTIONS]),
    (&["DocumentNode"], &[&["NamespaceBinding", "Match"]]),
    (&["Values"], &[&["Value"]]),
    (&["LoopInteger", "LoopDouble"], &[&["Exception"]]),
];

/// Elements that are valid JSDL and that no job can be given, each with the reason.
const UNMET: &[(Names, &str)] = &[
    (&["FileSweep"], "a sweep cannot change the contents of files"),
    (&["PipeSizeLimit"], "Linux has no such limit for a process"),
    (UNMET_RESOURCES, "hosts are not chosen by their speed; name a <Queue> or <CandidateHosts>"),
];

#[derive(Default)]
pub(crate) struct VocabularyCheck {
    pub(crate) notes: Notes,
    /// If something required is absent, this misspelt or misplaced element is the likely reason.
    pub(crate) first_stray: Option<ReadError>,
    strays: usize,
}

impl VocabularyCheck {
    pub(crate) fn visit(&mut self, parent: &Element) {
        let allowed = allowed_in(&parent.name);
        let text = parent.text.trim();
        let is_bare_amount = AMOUNTS.contains(&&*parent.name) && parent.children.is_empty();
        if let Some(example) = allowed.first()
            && !text.is_empty()
            && !is_bare_amount
        {
            // A misplaced URI may hold a password.
            let is_uri = text.contains("://");
            let (name, text) = (&parent.name, if is_uri { "of a URI".into() } else { quote(text) });
            let sentence =
                || format!("<{name}> has the text {text}; it takes elements, such as <{example}>");
            self.stray(parent, sentence);
        }
        for child in &parent.children {
            self.visit_child(parent, &allowed, child);
        }
    }

    fn visit_child(&mut self, parent: &Element, allowed: &[&str], child: &Element) {
        let name = excerpt(&child.name);
        let is_allowed = allowed.contains(&&*name);
        if parent.name == "DataStaging" && STAGING_EXTENSIONS.contains(&&*name) {
            return;
        }
        if allowed.is_empty() {
            let parent = &parent.name;
            self.stray(child, || {
                format!("<{parent}> takes only text; write <{name}> as &lt;{name}>")
            });
        } else if child.is_vendors() {
            let namespace = quote(&child.namespace);
            if is_allowed {
                // The prefix was most likely forgotten, and the job would run without the element.
                self.stray(child, || {
                    format!("<{name}> is in the namespace {namespace}, not JSDL's")
                });
            } else {
                self.notes
                    .warn(child, format!("<{name}> is an extension from {namespace}: ignored"));
            }
        } else if !is_allowed {
            self.stray(child, || explain_unknown(&name, &parent.name, allowed));
        } else if let Some((_, reason)) = UNMET.iter().find(|(names, _)| names.contains(&&*name)) {
            self.notes.cannot_honour(child, format!("<{name}> is not supported: {reason}"));
        } else if !PROSE.contains(&&*name) && name != "Sizing" {
            self.visit(child);
        }
    }

    fn stray(&mut self, element: &Element, sentence: impl FnOnce() -> String) {
        self.strays += 1;
        // Looking for the nearest name is slow, and past the limit nobody would see it.
        if self.strays > MAX_NOTES + 1 {
            return;
        }
        let sentence = sentence();
        self.first_stray.get_or_insert_with(|| Cause::Unusable(sentence.clone()).at(element));
        self.notes.cannot_honour(element, sentence);
    }
}

fn allowed_in(parent: &str) -> Vec<&'static str> {
    let rows = CONTENT.iter().filter(|(parents, _)| parents.contains(&parent));
    rows.flat_map(|(_, groups)| groups.iter().copied().flatten().copied()).collect()
}

fn explain_unknown(name: &str, parent: &str, allowed: &[&str]) -> String {
    let home = CONTENT.iter().find(|(_, groups)| groups.iter().any(|group| group.contains(&name)));
    if let Some(([home, ..], _)) = home {
        return format!("<{name}> belongs in <{home}>, not in <{parent}>");
    }
    match topcluster_spelling::nearest(name, allowed.iter().copied()) {
        Some(known) => format!("<{parent}> has no element <{name}>; did you mean <{known}>?"),
        None => format!("<{parent}> has no element <{name}>"),
    }
}
