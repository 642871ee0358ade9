//! What each option of `sbatch` does to a job.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use topcluster_model::{SchedulerKind, clock};

use super::reader::{Given, Reader};
use super::sbatch_arguments::Argument;
use super::slurm_options::{self as options, Treatment};
use super::{hosts, mail, values};
use crate::counts::Memory;
use crate::error::{Cause, Result, excerpt};
use crate::limits::MAX_VALUE_BYTES;

/// These options are ignored if their value is empty, as templates often leave it.
const MAY_BE_EMPTY: [&str; 6] =
    ["account", "array", "dependency", "exclude", "nodelist", "partition"];

impl Reader {
    pub(super) fn slurm_options(&mut self, arguments: &[Argument]) -> Result<()> {
        let last: HashMap<_, _> = arguments.iter().map(Argument::name).zip(0..).collect();
        for (place, argument) in (0_usize..).zip(arguments) {
            let given @ Given { value, .. } = argument.given();
            let Some(known) = argument.known else {
                self.unknown_option(given, argument.value.is_some());
                continue;
            };
            let counts = last[known.name] == place;
            let is_empty = argument.value.as_deref() == Some("");
            match known.treatment {
                Treatment::Interpret if known.name == "app" => self.add_applications(given)?,
                Treatment::Interpret if known.name == "publish" => {
                    self.settings.own.add_ports(given.locate(value))?
                }
                Treatment::Interpret if !counts => {}
                Treatment::Interpret if is_empty && MAY_BE_EMPTY.contains(&known.name) => {}
                Treatment::Interpret => self.interpret(known.name, given)?,
                // Some of these options accumulate, so sbatch gets every occurrence.
                Treatment::Pass | Treatment::Advise | Treatment::BareMetal | Treatment::Devices => {
                    let is_idle = !counts
                        || is_empty
                        || (known.treatment == Treatment::Devices
                            && values::asks_for_no_device(value));
                    if matches!(known.treatment, Treatment::BareMetal | Treatment::Devices)
                        && !is_idle
                    {
                        self.settings.bare_metal.get_or_insert(given.locate(given.option.into()));
                    }
                    let optional = is_idle || known.treatment == Treatment::Advise;
                    self.pass_to_slurm(given.line, known.name, argument.value.as_deref(), optional);
                }
                Treatment::Skip => {}
                Treatment::Refuse(_) if is_empty => {}
                Treatment::Refuse(reason) => self.refuse(given, reason),
            }
        }
        let passed = self.settings.directives.iter().flat_map(|directive| &directive.value.words);
        if passed.map(|word| word.len() + 1).sum::<usize>() > MAX_VALUE_BYTES {
            let what = "the size in bytes of the options for the scheduler".into();
            return Err(Cause::OverLimit { what, limit: MAX_VALUE_BYTES as u64 }.on_line(0));
        }
        Ok(())
    }

    fn unknown_option(&mut self, Given { line, option, value }: Given, has_value: bool) {
        let name = &option[2..];
        if self.settings.notes.has_room() {
            let hint = options::nearest(name).map(|known| format!("; did you mean --{known}?"));
            let (name, hint) = (excerpt(name), hint.unwrap_or_default());
            self.warn(line, format!("--{name} is not known here, and is passed to sbatch{hint}"));
        }
        self.pass_to_slurm(line, name, has_value.then_some(value), false);
    }

    fn pass_to_slurm(&mut self, line: u32, name: &str, value: Option<&str>, optional: bool) {
        let word = value.map_or(format!("--{name}"), |value| format!("--{name}={value}"));
        let translation = value.and_then(|value| mail::for_pbs(name, value));
        self.pass(line, SchedulerKind::Slurm, vec![word], optional).translation = translation;
    }

    fn interpret(&mut self, name: &str, given: Given) -> Result<()> {
        let Given { line, option, value } = given;
        let (settings, script) = (&mut self.settings, &mut self.batch.script);
        let file = || match value {
            "" => Err(given.bad("a file's name")),
            _ if value.eq_ignore_ascii_case("none") => Ok(Some("/dev/null".into())),
            _ => Ok(Some(value.into())),
        };
        match name {
            "account" => settings.project = given.text(),
            "job-name" => settings.name = Some(value.into()),
            "partition" => {
                let names = value.split(',').filter(|name| !name.is_empty()).join(",");
                settings.queue = Some(given.locate(names));
            }
            "array" => settings.set_array(line, option, value)?,
            "chdir" => settings.command.working_directory = Some(value.into()),
            "input" => settings.command.input = file()?,
            "output" => settings.command.output = file()?,
            "error" => settings.command.error = file()?,
            "open-mode" if value.starts_with(['a', 'A', 't', 'T']) => {
                let letter = value[..1].to_ascii_lowercase();
                script.append = letter == "a";
                settings.command.environment.push(("SLURM_OPEN_MODE".into(), letter));
            }
            "open-mode" => return Err(given.bad("append or truncate")),
            "dependency" => self.depend(given)?,
            "exclude" => settings.excluded_hosts = hosts::names(given)?,
            "nodelist" => {
                let names = hosts::names(given)?;
                let count = Some(names.len() as u32).filter(|count| *count > 0);
                settings.counts.node_list = count.map(|count| (value.into(), count));
                settings.hosts = count.map(|_| given.locate(names));
            }
            "exclusive" => match &*value.to_lowercase() {
                "" | "exclusive" => settings.exclusive = Some(true),
                "user" | "mcs" | "topo" | "oversubscribe" => {
                    self.pass_to_slurm(line, name, Some(value), false);
                }
                _ => return Err(given.bad("user, mcs, topo or no value")),
            },
            "overcommit" => {
                settings.counts.overcommits = true;
                self.pass_to_slurm(line, name, None, false);
            }
            "kill-on-invalid-dep" => match &*value.to_lowercase() {
                "yes" => self.pass_to_slurm(line, name, Some(value), true),
                "no" => self.refuse(given, "a job whose dependency fails always ends"),
                _ => return Err(given.bad("yes or no")),
            },
            "os" => settings.set_os(given.locate(value)),
            "image" => settings.set_image(given.locate(value))?,
            "root" => settings.own.root = Some(given.locate(true)),
            "save-image" => settings.own.save_image = Some(given.locate(value.into())),
            "resumable" => settings.resumable.is_asked = Some(given.locate(true)),
            "total-time" => {
                settings.resumable.total_time =
                    Some(given.locate(clock::total_time(value).map_err(|_| {
                        given.bad("a time above 0 and of at most 3650 days, as for --time")
                    })?))
            }
            "wait" => settings.waits = true,
            "parsable" => settings.is_parsable = true,
            "quiet" => settings.is_quiet = true,
            "export" => self.batch.inheritance.export(value),
            "get-user-env" => self.batch.inheritance.from_login = true,
            "propagate" => {
                let expected = "ALL, NONE or limits, as in STACK,NOFILE";
                self.batch.inheritance.propagate(value).ok_or(given.bad(expected))?;
            }
            "hold" => settings.held = true,
            "requeue" | "no-requeue" => settings.rerunnable = Some(name == "requeue"),
            "signal" => {
                let warning = values::time_warning(value);
                script.warning = Some(warning.ok_or(given.bad("a signal, as in B:USR1@60"))?);
                self.batch.signal_line = Some(line);
            }
            "time" => self.time(given)?,
            "mem" => self.memory("mem", given)?,
            "mem-per-cpu" => self.memory("mem-per-cpu", given)?,
            "mem-per-gpu" => self.memory("mem-per-gpu", given)?,
            _ => self.count(name, given)?,
        }
        Ok(())
    }

    fn time(&mut self, given: Given) -> Result<()> {
        let minutes = match &*given.value.to_lowercase() {
            "unlimited" | "infinite" | "-1" => 0,
            // Slurm counts in whole minutes.
            _ => clock::slurm_time(given.value)
                .ok_or(given.bad(clock::EXPECTED))?
                .as_secs()
                .div_ceil(60),
        };
        let time = Duration::from_secs(minutes * 60);
        self.settings.wall_time = (minutes > 0).then(|| given.locate(time));
        // Without this option, the job would get the partition's default.
        if minutes == 0 {
            let words = vec!["--time=UNLIMITED".into()];
            self.pass(given.line, SchedulerKind::Slurm, words, true).translation = Some(Vec::new());
        }
        Ok(())
    }

    fn memory(&mut self, option: &'static str, given: Given) -> Result<()> {
        let mib = values::memory_mib(given.value);
        let mib = mib.ok_or(given.bad("a whole number and a unit, such as 500M or 4G"))?;
        self.settings.counts.memory = Some(given.locate(match (option, mib) {
            ("mem", 1..) => Memory::PerNode(mib),
            ("mem-per-cpu", 1..) => Memory::PerCore(mib),
            _ => Memory::Unsized(option, mib),
        }));
        Ok(())
    }

    fn count(&mut self, name: &str, given: Given) -> Result<()> {
        let counts = &mut self.settings.counts;
        counts.line = given.line;
        match name {
            "nodes" => {
                let expected = "a positive whole number, or a range such as 2-4";
                let (least, most) = values::node_counts(given.value).ok_or(given.bad(expected))?;
                counts.nodes = Some(least);
                counts.node_range = (least < most).then(|| (given.value.into(), most));
            }
            "ntasks" => counts.tasks = Some(given.count()?),
            "cpus-per-task" => counts.cores_per_task = Some(given.count()?),
            _ => counts.tasks_per_node = Some(given.count()?),
        }
        Ok(())
    }
}
