//! The program to run, from a POSIX, HPC Profile or SPMD application.

use std::collections::HashMap;

use topcluster_model::setup::Spmd;
use topcluster_xml::Element;

use crate::amounts::Amounts;
use crate::description::Command;
use crate::element::Jsdl;
use crate::error::{ReadError, Result, quote};
use crate::limits::MAX_CORES;
use crate::normalise::may_hold_indentation;
use crate::notes::Notes;

/// The variations whose `mpiexec` is Hydra or Open MPI's.
const VARIATIONS: [&str; 6] = ["MPI", "MPICH", "MPICH2", "MVAPICH", "MVAPICH2", "OpenMPI"];
pub(crate) const VARIABLE_NAME: &str =
    "a variable name: letters, digits and _, not starting with a digit";

pub(crate) fn read(program: &Element, notes: &mut Notes) -> Result<Command> {
    let path = |name| Ok::<_, ReadError>(program.word(&[name])?.map(|path| path.value));
    let arguments = program.all(&["Argument"]).map(|argument| verbatim(argument, notes));
    Ok(Command {
        executable: path("Executable")?,
        arguments: arguments.collect::<Result<_>>()?,
        environment: environment(program, notes)?,
        working_directory: path("WorkingDirectory")?,
        input: path("Input")?,
        output: path("Output")?,
        error: path("Error")?,
        user: program.word(&["UserName"])?,
        group: program.word(&["GroupName"])?,
    })
}

/// How the processes of an `SPMDApplication` are started. `shape` finds their cores.
pub(crate) fn spmd(program: &Element, notes: &mut Notes) -> Result<Spmd> {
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

fn environment(program: &Element, notes: &mut Notes) -> Result<Vec<(String, String)>> {
    let mut variables = Vec::new();
    let mut seen: HashMap<&str, &Element> = HashMap::new();
    for element in program.all(&["Environment"]) {
        let name = element
            .setting("name")
            .ok_or_else(|| ReadError::missing(element, "a name attribute"))?;
        if !is_variable_name(name) {
            return Err(ReadError::invalid(element, name, VARIABLE_NAME));
        }
        match seen.insert(name, element) {
            None => variables.push((name.to_owned(), verbatim(element, notes)?)),
            Some(first) if first.text == element.text => {}
            Some(first) => {
                let what = format!("the variable {}", quote(name));
                return Err(ReadError::repeated(what, first, element));
            }
        }
    }
    Ok(variables)
}

fn verbatim(element: &Element, notes: &mut Notes) -> Result<String> {
    if may_hold_indentation(element) {
        let name = &element.name;
        let sentence = format!("the line break and indentation in <{name}> are part of its value");
        notes.warn(element, sentence);
    }
    if element.text.contains('\u{a0}') {
        // Text pasted from a web page has no-break spaces, and a shell does not split words there.
        notes.warn(element, format!("<{}> has a no-break space, which is kept", element.name));
    }
    element.exact_text().map(str::to_owned)
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
