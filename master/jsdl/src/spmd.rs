//! How the processes of an `SPMDApplication` are started. `shape` finds their cores.

use topcluster_model::setup::Spmd;
use topcluster_xml::Element;

use crate::amounts::Amounts;
use crate::element::Jsdl;
use crate::error::{ReadError, Result, quote};
use crate::limits::MAX_CORES;
use crate::notes::Notes;

/// The variations whose `mpiexec` is Hydra or Open MPI's.
const VARIATIONS: [&str; 6] = ["MPI", "MPICH", "MPICH2", "MVAPICH", "MVAPICH2", "OpenMPI"];

pub(crate) fn read(program: &Element, notes: &mut Notes) -> Result<Spmd> {
    if let Some(uri) = program.word(&["SPMDVariation"])? {
        let name = uri.value.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        if !VARIATIONS.iter().any(|known| known.eq_ignore_ascii_case(name)) {
            let (name, known) = (quote(name), VARIATIONS.join(", "));
            let sentence =
                format!("the SPMD variation {name} is not supported; these are: {known}");
            notes.cannot_honour_on(uri.line, sentence);
        }
    }
    if let Some(colon) = program.all(&["Argument"]).find(|argument| argument.text == ":") {
        let sentence = "mpiexec cannot pass on an argument that is a lone colon";
        notes.cannot_honour(colon, sentence.into());
    }
    let count = |name| {
        let given = program.find(&[name])?.filter(|element| !element.text.trim().is_empty());
        let count = given.map(|element| Amounts::read(element, "a count", 1..=MAX_CORES));
        Ok::<_, ReadError>(count.transpose()?.map(|count| count.preferred as u32))
    };
    Ok(Spmd {
        processes: count("NumberOfProcesses")?,
        per_host: count("ProcessesPerHost")?,
        threads: count("ThreadsPerProcess")?,
    })
}
