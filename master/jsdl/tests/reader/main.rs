#![cfg(test)]

mod against_sbatch;
mod command;
mod command_lines;
mod files;
mod own_images;
mod requests;
mod resources;
mod resumable;
mod robustness;
mod scripts;
mod shapes;
mod staging;
mod sweeps;
mod vocabulary;

use topcluster_jsdl::{Document, JobDescription, read};

/// `program` is on line 2, `resources` starts on line 3, and `after` follows on the next line.
fn document(program: &str, resources: &str, after: &str) -> String {
    format!(
        "<JobDefinition xmlns='http://schemas.ggf.org/jsdl/2005/11/jsdl'><JobDescription>\n\
         <Application><POSIXApplication><Executable>x</Executable>{program}</POSIXApplication>\
         </Application>\n<Resources>{resources}</Resources></JobDescription>\n\
         {after}</JobDefinition>"
    )
}

fn accepted(text: &str) -> Document {
    read(text.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn job(program: &str, resources: &str) -> JobDescription {
    accepted(&document(program, resources, "")).first().clone()
}

#[track_caller]
fn assert_refused(text: &str, line: u32, cause: &str) {
    let error = read(text.as_bytes()).map(|document| document.first().clone()).unwrap_err();
    assert!(error.to_string().contains(cause), "{error:?} ({error}) does not say {cause:?}");
    assert_eq!(error.line, line, "{error}");
}
