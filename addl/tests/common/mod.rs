use std::collections::BTreeMap;
use std::fs;

use topcluster_addl::{Bundle, Error, Operation, Plan, Platform, Target, Template};

pub(crate) fn platform(os: &str) -> Platform {
    Platform { os: os.into(), architecture: "x86_64".into() }
}

pub(crate) fn target(os: &str) -> Target {
    Target { platform: platform(os), root: "/opt/apps".into(), values: BTreeMap::new() }
}

/// The first file is the root, and `DIR` stands for the directory. The files are gone, and the
/// bundle has crossed the wire, before it is resolved.
pub(crate) fn resolve(files: &[(&str, &str)]) -> Result<Template, Error> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("DIR", directory.path().to_str().unwrap())).unwrap();
    }
    let bundle = Bundle::gather(directory.path().join(files[0].0))?;
    drop(directory);
    Template::resolve(&rmp_serde::from_slice(&rmp_serde::to_vec_named(&bundle).unwrap()).unwrap())
}

pub(crate) fn template(text: &str) -> Template {
    resolve(&[("a.addl", text)]).unwrap()
}

/// The scripts, with `|` for a barrier.
pub(crate) fn scripts<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Vec<&'a str> {
    let steps = plans.into_iter().flat_map(|plan| &plan.steps);
    steps
        .filter_map(|step| match &step.operation {
            Operation::Run { script, .. } => Some(script.as_str()),
            Operation::Barrier => Some("|"),
            _ => None,
        })
        .collect()
}
