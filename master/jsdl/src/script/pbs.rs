//! `#PBS` lines, of PBS Professional, OpenPBS and Torque.

use topcluster_model::setup::Dialect;

use super::{Given, Reader, lacks_value, values};
use crate::counts::Memory;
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
            'V' => self.batch.exports_all = Some(true),
            'v' => self.batch.export(value),
            'h' => settings.held = true,
            'r' if ["y", "n"].contains(&value) => settings.rerunnable = Some(value == "y"),
            'r' => return Err(given.bad("y or n")),
            'l' => return value.split(',').try_for_each(|pair| self.resource(given, pair.trim())),
            'W' => return self.attribute(given),
            'm' | 'M' | 'p' | 'P' => {
                self.pass(line, Dialect::Pbs, vec![option.into(), value.into()], true)
            }
            'a' => self.pass(line, Dialect::Pbs, vec![option.into(), value.into()], false),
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
                self.pass(given.line, Dialect::Pbs, vec!["-W".into(), given.value.into()], false);
            }
            _ => self.refuse(inner, "it would apply to the placeholder, not to the script"),
        }
        Ok(())
    }

    fn resource(&mut self, given: Given, pair: &str) -> Result<()> {
        let (option, value) = pair.split_once('=').ok_or(given.bad("NAME=VALUE"))?;
        let given = Given { option, value, ..given };
        let counts = &mut self.settings.counts;
        match option {
            "select" | "nodes" if value.contains('+') => {
                self.refuse(given, "its parts differ, and all of a job's nodes are alike");
            }
            "select" | "nodes" => self.chunks(given)?,
            "ncpus" => (counts.cores_per_task, counts.line) = (Some(given.count()?), given.line),
            "procs" => (counts.tasks, counts.line) = (Some(given.count()?), given.line),
            "mem" => counts.memory = Some(given.locate(Memory::Total(size(given)?))),
            "pmem" => counts.memory = Some(given.locate(Memory::PerCore(size(given)?))),
            "ngpus" | "gpus" => self.gpus(given)?,
            "walltime" => {
                let time = values::pbs_time(value).filter(|time| !time.is_zero());
                self.settings.wall_time = Some(given.locate(time.ok_or(given.bad("HH:MM:SS"))?));
            }
            "place" => {
                self.settings.exclusive = Some(value.split(':').any(|way| way.starts_with("excl")));
                if value.contains("pack") || value.contains("group") {
                    self.warn(
                        given.line,
                        "each chunk gets a host of its own, wherever there is room",
                    );
                }
            }
            _ => self.pass(given.line, Dialect::Pbs, vec!["-l".into(), pair.into()], false),
        }
        Ok(())
    }

    /// `select=2:ncpus=4:mem=1gb`, or Torque's `nodes=2:ppn=4`.
    fn chunks(&mut self, all: Given) -> Result<()> {
        let (mut nodes, mut cores, mut processes) = (1, 1, None);
        for (place, part) in all.value.split(':').enumerate() {
            let (option, value) = part.split_once('=').unwrap_or((part, ""));
            let given = Given { option, value, ..all };
            match option {
                _ if place == 0 && value.is_empty() => {
                    nodes = Given { value: part, ..all }.count()?
                }
                "ncpus" => cores = given.count()?,
                "ppn" => (cores, processes) = (given.count()?, Some(given.count()?)),
                "mpiprocs" => processes = Some(given.count()?),
                "ompthreads" => {
                    let threads = given.count()?.to_string();
                    self.settings.command.environment.push(("OMP_NUM_THREADS".into(), threads));
                }
                "mem" => {
                    self.settings.counts.memory = Some(given.locate(Memory::PerNode(size(given)?)))
                }
                "ngpus" | "gpus" => self.gpus(given)?,
                "host" | "vnode" => self.settings.hosts = Some(given.locate(vec![value.into()])),
                _ => {
                    let given = Given { option: &excerpt(option), ..given };
                    self.refuse(given, "a chunk can have cores, memory, GPUs and a host");
                }
            }
        }
        let processes = processes.unwrap_or(1);
        let counts = &mut self.settings.counts;
        (counts.nodes, counts.tasks_per_node) = (Some(nodes), Some(processes));
        (counts.cores_per_task, counts.line) = (Some(cores.div_ceil(processes)), all.line);
        Ok(())
    }

    fn gpus(&mut self, given: Given) -> Result<()> {
        let count = given.value.parse().map_err(|_| given.bad("a whole number"))?;
        self.settings.gpus_per_node = Some(given.locate(count));
        Ok(())
    }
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
