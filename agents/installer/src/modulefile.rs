//! The Tcl modulefile of an installation, which Environment Modules and Lmod both read.

use std::io;

use topcluster_addl::{EnvChange, Installation};

use crate::environment::loaded;

pub(crate) fn text(installation: &Installation) -> io::Result<String> {
    let Installation { name, version, description, environment, .. } = installation;
    let summary = format!("{name} {version} {description}");
    let mut text =
        format!("#%Module1.0\nmodule-whatis {}\nconflict {}\n", word(summary.trim()), word(name));
    for change in environment {
        for change in loaded(change)? {
            let (command, name, value) = match &change {
                EnvChange::Set { name, value } => ("setenv", name, value),
                EnvChange::Prepend { name, value } => ("prepend-path", name, value),
                EnvChange::Load { .. } => continue,
            };
            text += &format!("{command} {} {}\n", word(name), word(value));
        }
    }
    Ok(text)
}

fn word(text: &str) -> String {
    let escape = |c| ["\\\"$[]{}".contains(c).then_some('\\'), Some(c)];
    format!("\"{}\"", text.chars().flat_map(escape).flatten().collect::<String>())
}
