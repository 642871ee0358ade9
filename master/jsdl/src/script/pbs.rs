//! `#PBS` lines, of PBS Professional, OpenPBS and Torque.

use topcluster_model::SchedulerKind;

use super::reader::{Given, Reader, lacks_value};
use super::{mail, values};
use crate::counts::{Chunks, Memory};
use crate::error::{ReadError, Result, excerpt, quote};

/// The letters of `qsub` that take a value, and those that take none.
const VALUED: &str = "AacCdeJjklMmNoPpqRrStuvWw";
const FLAGS: &str = "fhIVXz";

impl Reader {
    pub(super) fn pbs_line(
        &mut self,
        line: u32,
        mut words: impl Iterator<Item = String>,
    ) -> Result<()> {
        while let Some(word) = words.next() {
            let letter = word.strip_prefix('-').and_then(|rest| rest.chars().next());
            let letter =
                letter.filter(|c| VALUED.contains(*c) || (FLAGS.contains(*c) && word.len() == 2));
            let unknown =
                || ReadError::unusable(line, format!("qsub has no option {}", quote(&word)));
            let letter = letter.ok_or_else(unknown)?;
            let (option, attached) = word.split_at(2);
            let value = &match attached.is_empty() && VALUED.contains(letter) {
                true => words.next().ok_or_else(|| lacks_value(line, option))?,
                false => attached.to_owned(),
            };
            self.pbs_option(letter, Given { line, option, value })?;
        }
        Ok(())
    }

    fn pbs_option(&mut self, letter: char, given: Given) -> Result<()> {
        let Given { line, option, value } = given;
        let settings = &mut self.settings;
        match letter {
            'N' => settings.name = Some(value.into()),
            'A' => settings.project = given.text(),
            'q' => {
                settings.queue = Some(given.locate(value.split('@').next().unwrap_or(value).into()))
            }
            'o' => settings.command.output = Some(pattern(value)),
            'e' => settings.command.error = Some(pattern(value)),
            'j' if ["oe", "eo", "n"].contains(&value) => self.batch.join = value.into(),
            'j' => return Err(given.bad("oe, eo or n")),
            'd' | 'w' => settings.command.working_directory = Some(value.into()),
            'J' | 't' => settings.set_array(line, option, value)?,
            'S' => {
                settings.command.executable = value.split(['@', ',']).next().map(Into::into);
                self.batch.script.interpreter_option = None;
            }
            'V' => self.batch.inheritance.exports_all = Some(true),
            'v' => self.batch.inheritance.exports.extend(variables(value)),
            'h' => settings.held = true,
            'r' if ["y", "n"].contains(&value) => settings.rerunnable = Some(value == "y"),
            'r' => return Err(given.bad("y or n")),
            'l' => {
                let mut pairs = values::list(value).into_iter();
                return pairs.try_for_each(|pair| self.resource(given, pair.trim_end()));
            }
            'W' => return self.attribute(given),
            'm' | 'M' | 'p' | 'P' => {
                let words = vec![option.into(), value.into()];
                self.pass(line, SchedulerKind::Pbs, words, true).translation =
                    mail::for_slurm(letter, value);
            }
            'a' => {
                _ = self.pass(line, SchedulerKind::Pbs, vec![option.into(), value.into()], false)
            }
            'k' | 'R' => {
                self.warn(line, format!("{option} is ignored: output is written in place"))
            }
            'u' => self.refuse(given, "a job runs as its submitter"),
            'I' | 'X' => self.refuse(given, "use `topcluster shell`"),
            'c' | 'C' => self.refuse(given, "it would apply to the placeholder, not to the script"),
            _ => {}
        }
        Ok(())
    }

    fn attribute(&mut self, given: Given) -> Result<()> {
        let (name, value) = given.value.split_once('=').unwrap_or((given.value, ""));
        let inner = Given { option: &format!("-W {}", excerpt(name)), value, ..given };
        match name {
            "depend" => self.depend(inner)?,
            "umask" => {
                let mask = u32::from_str_radix(value, 8).map_err(|_| inner.bad("an octal mask"))?;
                self.batch.script.umask = Some(mask);
            }
            "max_run_subjobs" => self.settings.max_running = Some(inner.count()?),
            "group_list" if !value.contains([',', '=']) => {
                let words = vec!["-W".into(), given.value.into()];
                self.pass(given.line, SchedulerKind::Pbs, words, false);
            }
            _ => self.refuse(inner, "it would apply to the placeholder, not to the script"),
        }
        Ok(())
    }

    fn resource(&mut self, given: Given, pair: &str) -> Result<()> {
        let (option, value) = pair.split_once('=').unwrap_or((pair, ""));
        let given = Given { option, value, ..given };
        let counts = &mut self.settings.counts;
        match option {
            "select" | "nodes" if value.contains('+') => {
                self.refuse(given, "its parts differ, and all of a job's nodes are alike");
            }
            "select" | "nodes" => self.chunks(given, option == "nodes")?,
            "ncpus" => (counts.cores_per_task, counts.line) = (Some(given.count()?), given.line),
            "procs" => (counts.tasks, counts.line) = (Some(given.count()?), given.line),
            "mem" => counts.memory = Some(given.locate(Memory::Total(size(given)?))),
            "pmem" => counts.memory = Some(given.locate(Memory::PerCore(size(given)?))),
            "ngpus" | "gpus" => self.gpus(given)?,
            "walltime" => {
                let time = topcluster_model::clock::pbs_time(value).filter(|time| !time.is_zero());
                self.settings.wall_time = Some(given.locate(time.ok_or(given.bad("HH:MM:SS"))?));
            }
            "place" => {
                counts.place = value.into();
                self.settings.exclusive = Some(value.split(':').any(|way| way.starts_with("excl")));
            }
            _ => {
                // At sites that define it, this resource starts a script where it was submitted.
                if pair == "wd" {
                    self.settings.command.working_directory.get_or_insert(".".into());
                }
                self.pass(given.line, SchedulerKind::Pbs, vec!["-l".into(), pair.into()], false);
            }
        }
        Ok(())
    }

    /// `select=2:ncpus=4:mem=1gb`, or Torque's `nodes=2:ppn=4`, whose chunks have a host each.
    fn chunks(&mut self, all: Given, are_nodes: bool) -> Result<()> {
        let mut chunks = Chunks { count: 1, cores: 1, processes: None };
        let (mut threads, mut site_resources) = (None, Vec::new());
        for (place, part) in all.value.split(':').enumerate() {
            let (option, value) = part.split_once('=').unwrap_or((part, ""));
            let given = Given { option, value, ..all };
            match option {
                _ if place == 0
                    && are_nodes
                    && part.starts_with(char::is_alphabetic)
                    && value.is_empty() =>
                {
                    self.settings.hosts = Some(given.locate(vec![part.into()]));
                }
                _ if place == 0 && value.is_empty() => {
                    chunks.count = Given { value: part, ..all }.count()?
                }
                "ncpus" => chunks.cores = given.count()?,
                "ppn" => (chunks.cores, chunks.processes) = (given.count()?, Some(given.count()?)),
                "mpiprocs" => chunks.processes = Some(given.count()?),
                "ompthreads" => threads = Some(given.count()?),
                "mem" => {
                    let per = if are_nodes { Memory::PerNode } else { Memory::PerChunk };
                    self.settings.counts.memory = Some(given.locate(per(size(given)?)));
                }
                "ngpus" | "gpus" => self.gpus(given)?,
                "host" | "vnode" => self.settings.hosts = Some(given.locate(vec![value.into()])),
                // A property of Torque's is a boolean resource to PBS.
                _ if are_nodes && !part.is_empty() && !part.contains('=') => {
                    site_resources.push((option.into(), "True".into()));
                }
                _ if option.is_empty() || value.is_empty() => {
                    return Err(Given { value: part, ..all }.bad("NAME=VALUE"));
                }
                _ => site_resources.push((option.into(), value.into())),
            }
        }
        let variable = threads.map(|threads: u32| ("OMP_NUM_THREADS".into(), threads.to_string()));
        self.settings.command.environment.extend(variable);
        let (counts, processes) = (&mut self.settings.counts, chunks.processes.unwrap_or(1));
        (counts.nodes, counts.tasks_per_node) =
            (are_nodes.then_some(chunks.count), Some(processes));
        (counts.cores_per_task, counts.line) = (Some((chunks.cores / processes).max(1)), all.line);
        counts.chunks = (!are_nodes).then_some(chunks);
        (counts.threads, counts.site_resources) = (threads, site_resources);
        Ok(())
    }

    fn gpus(&mut self, given: Given) -> Result<()> {
        let count = given.value.parse().map_err(|_| given.bad("a whole number"))?;
        self.settings.gpus_per_node = Some(given.locate(count));
        Ok(())
    }
}

/// The items of `-v`, with `NAME='a,b'` out of its quotes.
fn variables(list: &str) -> impl Iterator<Item = String> {
    values::list(list).into_iter().map(|item| match item.split_once('=') {
        Some((name, value)) => format!("{name}={}", values::unquoted(value)),
        None => item.into(),
    })
}

fn size(given: Given) -> Result<u64> {
    let mib = values::size_mib(given.value, 1).filter(|mib| *mib > 0);
    mib.ok_or(given.bad("a whole number and a unit, such as 500mb or 4gb"))
}

/// `[HOST:]PATH` as one of `sbatch`'s patterns.
fn pattern(text: &str) -> String {
    let path =
        text.split_once(':').filter(|(host, _)| !host.contains('/')).map_or(text, |(_, p)| p);
    path.replace('%', "%%").replace("^array_index^", "%a").replace("$PBS_JOBID", "%j")
}
