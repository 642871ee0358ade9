//! The variables that the payload, its remote commands and the `start` and `stop` plans see.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

use topcluster_addl::EnvChange;
use topcluster_model::escaping::unescape;
use topcluster_model::{NodeKind, SchedulerKind};
use topcluster_protocol::allocation::Allocation;
use topcluster_protocol::node::{Launch, TOKEN_VARIABLE};

use super::script;
use crate::additions::{Additions, software_in};
use crate::remote::{RshFiles, TASK_FILE};
use crate::stand_in;
use crate::steps::{DEFAULT_PATH, Environment};

const MEMORY_VARIABLES: [&str; 2] = ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"];

/// Also writes the modulefiles into `private`. They do nothing, since the job's applications are
/// loaded from the start, but a script's `module load` must find them.
pub(super) fn additions(
    launch: &Launch,
    allocation: &Allocation,
    rsh_files: &RshFiles,
    private: &Path,
    of_image: Vec<EnvChange>,
) -> io::Result<Additions> {
    let (modules, mut changes) = (private.join("modules"), of_image);
    if launch.software.root {
        // As `sudo` sets them. By these, git trusts the owner's repositories.
        let of_sudo = std::env::vars().filter(|(name, _)| name.starts_with("SUDO_"));
        changes.extend(of_sudo.map(|(name, value)| EnvChange::Set { name, value }));
    }
    if launch.software.root && launch.software.image.is_none() {
        let value = "/usr/local/sbin:/usr/sbin:/sbin".into();
        changes.push(EnvChange::Prepend { name: "PATH".into(), value });
    }
    changes.extend_from_slice(&launch.environment);
    for file in launch.modules.iter().map(|label| modules.join(label)) {
        fs::create_dir_all(file.with_file_name(""))?;
        fs::write(file, "#%Module\n")?;
    }
    if !launch.modules.is_empty() {
        changes.push(EnvChange::Prepend {
            name: "MODULEPATH".into(),
            value: modules.to_string_lossy().into(),
        });
    }
    let mut additions = Additions::new(launch, changes);
    let cores: u64 = launch.peers.iter().map(|peer| u64::from(peer.cores)).sum();
    let mut variables: Vec<(&str, OsString)> = vec![
        ("TOPCLUSTER_JOB_ID", launch.job.to_string().into()),
        ("TOPCLUSTER_NODES", launch.peers.len().to_string().into()),
        ("TOPCLUSTER_CORES", cores.to_string().into()),
        ("TOPCLUSTER_HOSTFILE", rsh_files.host_file.clone().into()),
        ("TOPCLUSTER_RSH", rsh_files.rsh.clone().into()),
    ];
    // Other jobs' scripts get these at their start, and may have changed them for their steps.
    if launch.job.is_adopted() && !scheduler_spans(launch) {
        variables.extend(mpi_variables(rsh_files).map(|(name, value)| (name, value.into())));
        if allocation.job.as_ref().is_some_and(|job| job.scheduler == SchedulerKind::Pbs) {
            variables.push(("PBS_NODEFILE", rsh_files.task_file.clone().into()));
        }
    }
    additions.variables = variables.into_iter().map(|(name, value)| (name.into(), value)).collect();
    Ok(additions)
}

pub(super) fn of_job(
    launch: &Launch,
    allocation: &Allocation,
    additions: &Additions,
    rsh_files: &RshFiles,
    directory: &Path,
) -> Environment {
    let mut environment: Environment =
        std::env::vars_os().filter(|(name, _)| name != TOKEN_VARIABLE).collect();
    fill_in_basics(&mut environment, directory);
    let scheduler_is_imitated =
        script::add_variables(launch, allocation, rsh_files, &mut environment);
    additions.load_applications(&mut environment);
    // srun refuses to start if both are set, and the placeholder's may include a VM's overhead.
    if launch.payload.environment.iter().any(|(name, _)| MEMORY_VARIABLES.contains(&&**name)) {
        environment.retain(|name, _| !MEMORY_VARIABLES.iter().any(|it| name == it));
    }
    let mut set = |name: &str, value: OsString| environment.insert(name.into(), value);
    set("PWD", directory.into());
    // SPMD places its processes by the host file.
    if !scheduler_spans(launch) || scheduler_is_imitated || launch.payload.setup.spmd.is_some() {
        for (name, value) in mpi_variables(rsh_files) {
            set(name, value.into());
        }
    }
    for (name, value) in &launch.payload.environment {
        set(name, unescape(value));
    }
    environment.extend(additions.variables.iter().cloned());
    // With these the plug-in takes each of a script's tasks to its keeper, which hosts alone can spare.
    let has_guests = launch.peers.iter().any(|peer| peer.kind == NodeKind::Virtual);
    if has_guests || !software_in(&environment).is_empty() {
        additions.name_software(&mut environment);
    }
    if launch.peers.get(launch.rank as usize).is_some_and(|it| it.kind == NodeKind::Virtual) {
        stand_in::put_on_path(&mut environment);
        fit_shell(&mut environment);
    }
    if launch.awaits_inner_job {
        fit_memory_to_guest(launch, &mut environment);
    }
    environment
}

/// Corrects the variables of a command that comes from the host.
pub(super) fn fit_to_guest(environment: &mut Environment) {
    stand_in::put_on_path(environment);
    fit_shell(environment);
    let mut correct = |name: &str, is_right: fn(&Path) -> bool, right: OsString| {
        if let Some(value) =
            environment.get_mut(OsStr::new(name)).filter(|it| !is_right(it.as_ref()))
        {
            *value = right;
        }
    };
    // A site's prolog may have made this directory, with its parents, on the host alone.
    correct("TMPDIR", script::is_usable_as_tmpdir, "/tmp".into());
    correct("HOSTNAME", |_| false, nix::unistd::gethostname().unwrap_or_default());
}

/// The guest may lack the owner's.
fn fit_shell(environment: &mut Environment) {
    if let Some(shell) =
        environment.get_mut(OsStr::new("SHELL")).filter(|it| !Path::new(it).exists())
    {
        *shell = std::env::var_os("SHELL").unwrap_or_default();
    }
}

/// srun asks for the memory in these variables, and a guest has less if no overhead was granted.
fn fit_memory_to_guest(launch: &Launch, environment: &mut Environment) {
    let Ok(system) = nix::sys::sysinfo::sysinfo() else { return };
    let cores = launch.peers.first().map_or(1, |here| here.cores.max(1));
    for (name, shares) in MEMORY_VARIABLES.into_iter().zip([1, u64::from(cores)]) {
        let most = (system.ram_total() >> 20) / shares;
        let is_more = |value: &&mut OsString| {
            value.to_str().and_then(|mib| mib.parse().ok()).is_some_and(|mib: u64| mib > most)
        };
        if let Some(value) = environment.get_mut(OsStr::new(name)).filter(is_more) {
            *value = most.to_string().into();
        }
    }
}

/// These are missing if the scheduler was told to pass on no variables.
fn fill_in_basics(environment: &mut Environment, directory: &Path) {
    let uid = nix::unistd::geteuid().to_string();
    let passwd_field = |index: usize| {
        let passwd = std::fs::read_to_string("/etc/passwd").ok()?;
        let account = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid))?;
        account.split(':').nth(index).map(OsString::from)
    };
    environment.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    environment.entry("USER".into()).or_insert_with(|| passwd_field(0).unwrap_or((&uid).into()));
    environment.entry("HOME".into()).or_insert_with(|| passwd_field(5).unwrap_or(directory.into()));
}

/// Whether MPI launchers can learn of all the job's nodes from the scheduler, and start there.
fn scheduler_spans(launch: &Launch) -> bool {
    launch.awaits_inner_job || launch.peers.iter().all(|peer| peer.kind == NodeKind::Physical)
}

/// Turns MPI launchers away from the scheduler, which knows only the hosts under the job's VMs.
fn mpi_variables(rsh_files: &RshFiles) -> [(&'static str, &Path); 14] {
    mpi_variables_for(&rsh_files.task_file, &rsh_files.rsh)
}

/// Removes those that are still ours, which would mislead the launchers of a job that this one submits.
pub(super) fn forget_mpi_variables(environment: &mut Environment) {
    let rsh =
        PathBuf::from(environment.get(OsStr::new("TOPCLUSTER_RSH")).cloned().unwrap_or_default());
    let host_file = rsh.with_file_name(TASK_FILE);
    let ours = mpi_variables_for(&host_file, &rsh);
    environment
        .retain(|name, value| !ours.iter().any(|it| name == it.0 && value == it.1.as_os_str()));
}

fn mpi_variables_for<'a>(host_file: &'a Path, rsh: &'a Path) -> [(&'static str, &'a Path); 14] {
    let word = Path::new::<str>;
    [
        // MPICH and its derivatives. With `ssh` as the launcher, Hydra would throttle the starts.
        ("HYDRA_RMK", word("user")),
        ("HYDRA_HOST_FILE", host_file),
        ("HYDRA_LAUNCHER", word("rsh")),
        ("HYDRA_LAUNCHER_EXEC", rsh),
        // Open MPI 4. In a tree of launches, other nodes would look for this node's command.
        ("OMPI_MCA_ras", word("^slurm,tm")),
        ("OMPI_MCA_orte_default_hostfile", host_file),
        ("OMPI_MCA_plm", word("^slurm,tm")),
        ("OMPI_MCA_plm_rsh_agent", rsh),
        ("OMPI_MCA_plm_rsh_no_tree_spawn", word("1")),
        // Open MPI 5.
        ("PRTE_MCA_ras", word("^slurm,pbs")),
        ("PRTE_MCA_prte_default_hostfile", host_file),
        ("PRTE_MCA_plm", word("ssh")),
        ("PRTE_MCA_plm_ssh_agent", rsh),
        ("PRTE_MCA_plm_ssh_no_tree_spawn", word("1")),
    ]
}
