//! `#SBATCH` lines.

use topcluster_model::setup::Dialect;

use super::slurm_options::{self as options, Known, Treatment};
use super::{Given, Reader, lacks_value, values};
use crate::counts::Memory;
use crate::error::{ReadError, Result, excerpt, quote};

type Words = std::vec::IntoIter<String>;

impl Reader {
    pub(super) fn slurm_line(&mut self, line: u32, mut words: Words) -> Result<()> {
        while let Some(word) = words.next() {
            if let Some(long) = word.strip_prefix("--") {
                let (name, value) = long.split_once('=').unzip();
                let name = name.unwrap_or(long);
                match options::by_name(line, name)? {
                    Some(known) => self.slurm_option(line, known, value, &mut words)?,
                    None => self.unknown_option(line, name, word.clone()),
                }
            } else if let Some(letters) = word.strip_prefix('-') {
                self.letters(line, letters, &mut words)?;
            } else if ["hetjob", "packjob"].contains(&&*word) {
                self.refuse(
                    Given { line, option: &word, value: "" },
                    "all of a job's nodes are alike",
                );
            } else {
                let sentence = format!("{} is not an option; write --name=value", quote(&word));
                return Err(ReadError::unusable(line, sentence));
            }
        }
        Ok(())
    }

    fn letters(&mut self, line: u32, letters: &str, words: &mut Words) -> Result<()> {
        for (at, letter) in letters.char_indices() {
            let unknown = || ReadError::unusable(line, format!("sbatch has no option -{letter}"));
            let known = options::by_letter(letter).ok_or_else(unknown)?;
            if known.needs_value {
                let attached = Some(&letters[at + 1..]).filter(|rest| !rest.is_empty());
                return self.slurm_option(line, known, attached, words);
            }
            self.slurm_option(line, known, None, words)?;
        }
        Ok(())
    }

    fn unknown_option(&mut self, line: u32, name: &str, word: String) {
        let hint = options::nearest(name).map(|known| format!("; did you mean --{known}?"));
        let (name, hint) = (excerpt(name), hint.unwrap_or_default());
        self.warn(line, format!("--{name} is not known here, and is passed to sbatch{hint}"));
        self.pass(line, Dialect::Slurm, vec![word], false);
    }

    fn slurm_option(
        &mut self,
        line: u32,
        known: Known,
        attached: Option<&str>,
        words: &mut Words,
    ) -> Result<()> {
        let option = &format!("--{}", known.name);
        let value = attached.map(Into::into).or_else(|| known.needs_value.then(|| words.next())?);
        let value = &value.unwrap_or_default();
        if known.needs_value && value.is_empty() {
            return Err(lacks_value(line, option));
        }
        let given = Given { line, option, value };
        match known.treatment {
            Treatment::Interpret => return self.interpret(known.name, given),
            Treatment::Pass | Treatment::Advise | Treatment::BareMetal => {
                if known.treatment == Treatment::BareMetal && value != "none" {
                    self.settings.bare_metal.get_or_insert(given.locate(option.clone()));
                }
                self.pass_to_slurm(given, known.treatment == Treatment::Advise);
            }
            Treatment::Skip => {}
            Treatment::Ignore(reason) => self.warn(line, format!("{option} is ignored: {reason}")),
            Treatment::Refuse(reason) => self.refuse(given, reason),
        }
        Ok(())
    }

    fn pass_to_slurm(&mut self, Given { line, option, value }: Given, optional: bool) {
        let word = if value.is_empty() { option.into() } else { format!("{option}={value}") };
        self.pass(line, Dialect::Slurm, vec![word], optional);
    }

    fn interpret(&mut self, name: &str, given: Given) -> Result<()> {
        let Given { line, option, value } = given;
        let (settings, script) = (&mut self.settings, &mut self.batch.script);
        let hosts =
            || values::host_names(value).ok_or(given.bad("host names, as in n[01-04],big1"));
        match name {
            "account" => settings.project = given.text(),
            "job-name" => settings.name = Some(value.into()),
            "partition" => {
                let first = value.split(',').next().unwrap_or(value);
                settings.queue = Some(given.locate(first.into()));
                if first != value {
                    self.warn(line, "a job waits in one partition, so only the first is used");
                }
            }
            "array" => settings.set_array(line, option, value)?,
            "chdir" | "workdir" => settings.command.working_directory = Some(value.into()),
            "input" => settings.command.input = Some(value.into()),
            "output" => settings.command.output = Some(value.into()),
            "error" => settings.command.error = Some(value.into()),
            "open-mode" if "append".starts_with(value) => script.append = true,
            "open-mode" if "truncate".starts_with(value) => script.append = false,
            "open-mode" => return Err(given.bad("append or truncate")),
            "dependency" => self.depend(given)?,
            "exclude" => settings.excluded_hosts = hosts()?,
            "nodelist" => settings.hosts = Some(given.locate(hosts()?)),
            "exclusive" if value.is_empty() => settings.exclusive = Some(true),
            "exclusive" => self.pass_to_slurm(given, false),
            "export" => {
                self.batch.exports.clear();
                self.batch.exports_all = Some(false);
                self.batch.export(value);
            }
            "hold" => settings.held = true,
            "requeue" | "no-requeue" => settings.rerunnable = Some(name == "requeue"),
            "signal" => {
                let warning = values::time_warning(value);
                script.warning = Some(warning.ok_or(given.bad("a signal, as in B:USR1@60"))?);
                self.batch.signal_line = Some(line);
            }
            "time" if ["unlimited", "infinite", "-1"].contains(&&*value.to_lowercase()) => {
                settings.wall_time = None;
            }
            "time" => {
                let expected = "minutes, H:MM:SS or D-HH:MM:SS, of at most 3650 days";
                let time = values::wall_time(value).ok_or(given.bad(expected))?;
                settings.wall_time = (!time.is_zero()).then(|| given.locate(time));
            }
            "mem" | "mem-per-cpu" => self.memory(name == "mem", given)?,
            _ => self.count(name, given)?,
        }
        Ok(())
    }

    fn memory(&mut self, is_per_node: bool, given: Given) -> Result<()> {
        let mib = values::memory_mib(given.value);
        let mib = mib.ok_or(given.bad("a whole number and a unit, such as 500M or 4G"))?;
        let memory = if is_per_node { Memory::PerNode(mib) } else { Memory::PerCore(mib) };
        self.settings.counts.memory = (mib > 0).then(|| given.locate(memory));
        if mib == 0 {
            self.settings.bare_metal.get_or_insert(given.locate("all of a host's memory".into()));
            self.pass_to_slurm(given, false);
        }
        Ok(())
    }

    fn count(&mut self, name: &str, given: Given) -> Result<()> {
        let counts = &mut self.settings.counts;
        counts.line = given.line;
        match name {
            // Of a range, the least.
            "nodes" => {
                let value = given.value.split('-').next().unwrap_or_default();
                counts.nodes = Some(Given { value, ..given }.count()?);
            }
            "ntasks" => counts.tasks = Some(given.count()?),
            "cpus-per-task" => counts.cores_per_task = Some(given.count()?),
            _ => counts.tasks_per_node = Some(given.count()?),
        }
        Ok(())
    }
}
