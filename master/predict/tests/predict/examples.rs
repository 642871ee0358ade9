//! The example models and their programs, for the tests and the benchmarks.

use std::path::{Path, PathBuf};
use std::process::Command;

use topcluster_predict::Model;

/// A model and its program, with the two parameters that the program takes as arguments.
#[derive(Clone, Copy)]
pub(crate) struct Example {
    pub(crate) name: &'static str,
    pub(crate) n: u32,
    pub(crate) repetitions: u32,
}

pub(crate) fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

impl Example {
    pub(crate) const fn new(name: &'static str, n: u32, repetitions: u32) -> Self {
        Self { name, n, repetitions }
    }

    pub(crate) fn file(self, extension: &str) -> PathBuf {
        checkout(&format!("examples/models/{}.{extension}", self.name))
    }

    pub(crate) fn parameters(self) -> Vec<(String, f64)> {
        let second = if self.name == "master-worker" { "tasks" } else { "steps" };
        vec![("n".into(), self.n.into()), (second.into(), self.repetitions.into())]
    }

    pub(crate) fn model(self) -> Model {
        let mut model = Model::read(&std::fs::read(self.file("xml")).unwrap()).unwrap();
        for (name, value) in self.parameters() {
            model.set(&name, value).unwrap();
        }
        model
    }

    pub(crate) fn compile(self, compiler: &mut Command, directory: &Path) {
        compiler.args(["-O2", "-Wall", "-Werror", "-o"]).arg(directory.join(self.name));
        output_of(compiler.arg(self.file("c")));
    }

    /// All that the program and its launcher print.
    pub(crate) fn run(self, launcher: &mut Command, directory: &Path) -> String {
        launcher.current_dir(directory).arg(directory.join(self.name));
        output_of(launcher.args([self.n, self.repetitions].map(|number| number.to_string())))
    }
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}

pub(crate) fn number_after(label: &str, text: &str) -> f64 {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("no `{label}` in: {text}")).1;
    rest.split([' ', '\n', '"']).next().unwrap().parse().unwrap()
}
