//! Plans as people read them.

use std::fmt;

use crate::plan::{EnvChange, Operation, Plan};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.title)?;
        for note in &self.notes {
            writeln!(f, "  note: {note}")?;
        }
        for change in &self.environment {
            writeln!(f, "  with {change}")?;
        }
        if self.steps.is_empty() {
            writeln!(f, "  nothing to do on this node")?;
        }
        for (number, step) in (1..).zip(&self.steps) {
            let repeated = if step.repeated { ", repeated on every node" } else { "" };
            let text = step.operation.to_string();
            let mut lines = text.lines();
            let head = lines.next().unwrap_or_default();
            writeln!(f, "{number:>3}. {head}  ({}{repeated})", step.origin)?;
            for line in lines {
                writeln!(f, "       {line}")?;
            }
        }
        Ok(())
    }
}

/// The first line sums the step up; its text, if it has any, follows.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run { script, values, directory } => {
                f.write_str("run")?;
                if !directory.as_os_str().is_empty() {
                    write!(f, " in {}", directory.display())?;
                }
                for (name, value) in values {
                    write!(f, " {name}={value:?}")?;
                }
                write!(f, "\n{script}")
            }
            Self::Fetch { package, to, .. } => {
                write!(f, "fetch {} to {}", package.urls.join(" or "), to.display())?;
                package.sha256.iter().try_for_each(|sha256| write!(f, "\nsha256 {sha256}"))
            }
            Self::FetchList { list, to, .. } => {
                write!(f, "fetch what {} lists to {}", list.display(), to.display())
            }
            Self::Unpack { from, to, .. } => {
                write!(f, "unpack {} to {}", from.display(), to.display())
            }
            Self::Copy { from, to } => write!(f, "copy {} to {}", from.display(), to.display()),
            Self::Write { to, text, mode } => {
                write!(f, "write {} with mode {mode:o}\n{text}", to.display())
            }
            Self::MakeDirectory(path) => write!(f, "create {}", path.display()),
            Self::Env(change) => write!(f, "set {change}"),
            Self::Barrier => f.write_str("wait for the other nodes"),
        }
    }
}

impl fmt::Display for EnvChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set { name, value } => write!(f, "{name}={value}"),
            Self::Prepend { name, value } => write!(f, "{name}={value}:${name}"),
            Self::Load { file } => write!(f, "the variables in {}", file.display()),
        }
    }
}
