//! Messages between the master and a node, passed on by the agents in between.
//!
//! ```text
//! Install* -> Join? -> Launch -> Reached/Pass ... -> Started -> Exited -> Finish -> Finished
//! ```
//!
//! `Install` goes to an install worker, `Join` to the guest agent, and the rest to the node's
//! runner: a process of the job's owner, which on a physical node is the keeper.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use topcluster_addl::{EnvChange, Installation, Package, Plan};
use topcluster_model::service::Observation;
use topcluster_model::setup::Setup;
use topcluster_model::{AttemptId, Exit, InstallMethod, JobId, Keeper, Software, Stream};

use crate::adoption::{Answer, Request};
use crate::allocation::{Allocation, Signalling};
pub use crate::peer::Peer;
use crate::staging::{FileCall, HostTask};
use crate::terminal::{AdminShell, TerminalCall};

/// The most data in one call or reply. A read that returns less has reached the end.
pub const CHUNK_BYTES: usize = 512 << 10;
/// How the placeholder's script hands `Keeper::token` to a keeper, out of other users' sight.
pub const TOKEN_VARIABLE: &str = "TOPCLUSTER_KEEPER_TOKEN";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeOrder {
    /// Answered by `Installed` or `InstallFailed`.
    Install(Box<Install>),
    /// Starts the scheduler's daemons in a guest. Answered by `Joined` or `Failed`.
    Join(Enrolment),
    /// A repeat is answered with the latest of `Reached`, `Started`, `Exited` and `Failed`.
    Launch(Box<Launch>),
    /// Every node has reached this barrier. `ports` are the nodes' remote-start ports, by rank.
    Pass { barrier: u32, ports: Vec<u16> },
    /// Ends whatever of the payload still runs, sends the rest of its output, runs the `stop`
    /// actions and removes the job's directory. Answered by `Finished`, also before any `Launch`.
    Finish,
    /// Sent by the keeper on whose cores a guest runs. `End` is answered by `Vacated`.
    Signal(Signalling),
    /// Starts an admin's shell in a guest. A repeat is ignored.
    Enter(AdminShell),
    /// Goes to the install worker while there is one, and otherwise to the runner.
    Reply { call: u64, result: Result<Bytes, CallFailure> },
}

/// Why a call was not carried out, in words for the job's owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(transparent)]
#[error("{0}")]
pub struct CallFailure(pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeReport {
    Installed {
        app: InstalledApp,
        build_kept: bool,
    },
    /// `reason` has the step and the end of its log.
    InstallFailed {
        digest: String,
        reason: String,
        /// The install worker ended without a result, so `reason` cannot name the step.
        #[serde(default)]
        worker_died: bool,
    },
    Joined,
    /// Barriers count from 1. A job of several nodes has one more after its `start` plans.
    Reached {
        barrier: u32,
        port: u16,
    },
    /// Only rank 0 sends this and `Exited`, except that any node may end an adopted job.
    Started,
    /// Sent once the master has all of the payload's output.
    Exited(Exit),
    /// The node cannot run the job. `site_fault` tells whether another attempt might succeed.
    Failed {
        reason: String,
        site_fault: bool,
    },
    Finished,
    /// From a keeper. The host agent makes it an order for each VM on the keeper's cores.
    Signal(Signalling),
    /// From a guest, for its keeper: nothing of the job runs here any more.
    Vacated,
    /// The end of a guest's console, which the host sends whenever it changes.
    Console(Bytes),
    /// Repeated under the same random `call` until it has a `Reply`.
    Call {
        call: u64,
        request: Call,
    },
    /// From a keeper. The host agent makes it the `Reply` to its guest's call.
    #[serde(rename = "errand_done")]
    HostTaskDone {
        call: u64,
        outcome: Bytes,
    },
}

impl NodeReport {
    /// What a node answers to a repeated launch, given its latest progress. Only a master that was
    /// restored from a backup launches a node that it has told to finish.
    pub fn repeated(progress: Option<Self>, is_finishing: bool) -> Option<Self> {
        if !is_finishing || matches!(progress, Some(Self::Exited(_) | Self::Failed { .. })) {
            return progress;
        }
        Some(Self::Failed { reason: "it had been stopped on its node".into(), site_fault: true })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// `source` is the job's id, or for `Deploy` an application's digest, `start` or `stop`.
    WriteLog {
        stream: Stream,
        source: String,
        offset: u64,
        data: Bytes,
    },
    /// Follows a refused `WriteLog`. `note` tells readers why, and where the rest is.
    CloseLog {
        stream: Stream,
        source: String,
        note: String,
    },
    /// A short reply does not mean that the log has ended.
    ReadLog {
        stream: Stream,
        source: String,
        offset: u64,
    },
    ReadPackage {
        package: Package,
        offset: u64,
    },
    /// The kept build of the application that this node is installing.
    ReadBuild {
        digest: String,
        offset: u64,
    },
    WriteBuild {
        digest: String,
        offset: u64,
        data: Bytes,
        last: bool,
    },
    File(FileCall),
    /// From a guest. The host agent passes it to the keeper, not to the master.
    #[serde(rename = "errand")]
    HostTask(HostTask),
    /// From a runner in a guest. The guest agent replies with a packed `ShareReply`.
    Share(Vec<SharedPath>),
    Terminal {
        session: u64,
        call: TerminalCall,
    },
    /// Sent in place of `Exited`. The reply is a packed `Option<Launch>`; after `None`, `Exited`
    /// follows.
    NextMember {
        ended: JobId,
        exit: Exit,
    },
    /// Sent when the payload's wall time is up. The reply is a packed `bool`: whether the
    /// placeholder's time limit was changed, and so replaces the wall time.
    IsRetimed,
    /// From a service's node. The reply is a packed `Option<Assignment>`; `None` stops the node.
    Observe(Observation),
}

/// An absolute path that must lead to the same place in a guest as on its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedPath {
    pub path: OsString,
    pub is_file: bool,
}

/// Has an entry for each path of a `Call::Share`, which is `None` if the guest now has the path.
pub type ShareReply = Vec<Option<ShareRefusal>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ShareRefusal {
    #[error("the host has no directory {0}")]
    Absent(String),
    #[error("{0} is not among the host's `shared_directories`")]
    Unlisted(String),
    #[error("a VM has its own {0}")]
    GuestsOwn(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Install {
    pub installation: Installation,
    pub method: InstallMethod,
    /// The directory under which all applications are installed.
    pub root: PathBuf,
    /// Digests of applications to remove first, to make room.
    pub evict: Vec<String>,
    pub cores: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstalledApp {
    pub digest: String,
    pub size_mib: u64,
}

/// What a guest needs to become one of the scheduler's nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    pub files: Vec<EnrolmentFile>,
    /// The scheduler's servers, which the guest must resolve and may reach.
    pub hosts: Vec<(String, IpAddr)>,
    /// Run by `/bin/sh` as root. It starts the daemons and returns; they end with the wipe.
    pub script: String,
}

/// A file that only root can read, in `guest::ENROLMENT_DIR`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EnrolmentFile {
    pub name: String,
    pub source: FileSource,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileSource {
    /// A key, which never crosses the network. The host agent replaces this with `OnKeyDisk`.
    OnHost(PathBuf),
    OnKeyDisk {
        offset: u64,
        length: u64,
    },
    Contents(Bytes),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub job: JobId,
    pub rank: u32,
    /// The job's nodes, by rank.
    #[serde(rename = "members")]
    pub peers: Vec<Peer>,
    /// Proves to a node's remote-start port that the caller belongs to the attempt.
    pub secret: String,
    /// The runner will come from an inner job of the scheduler, so the guest agent starts none.
    pub awaits_inner_job: bool,
    /// The job may be saved and moved, so nothing of it may run outside its VMs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_resumable: bool,
    /// The job is a member of an array, and the node may be given another member after it.
    pub has_siblings: bool,
    /// The applications' variables, dependencies first. The payload's own are applied after them.
    pub environment: Vec<EnvChange>,
    pub start: Vec<Plan>,
    pub stop: Vec<Plan>,
    pub payload: Payload,
    /// The host agent fills in the keeper's allocation on the way to a guest.
    pub allocation: Option<Allocation>,
    /// What the job's nodes have, with the versions and the dependencies of its applications.
    #[serde(default, skip_serializing_if = "Software::is_empty")]
    pub software: Software,
    /// Those of the applications that templates have installed on this node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
    /// What an adopted job should ask for if its VM runs out of memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_advice: Option<String>,
    /// The host agent fills in these machines' names on the way to a guest, which may have no name
    /// service: the submitter's, and those of its own `/etc/hosts`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known_hosts: Vec<(String, IpAddr)>,
    /// Where the host reaches a guest's `router::ENTRANCE_PORT`, if the guest has a router.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entrance: Option<SocketAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    pub executable: String,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    /// Relative to the job's own directory, which is also the default. Created if missing.
    pub working_directory: Option<PathBuf>,
    /// These three are relative to the working directory. Output reaches the master either way.
    pub input: Option<PathBuf>,
    pub output: Option<PathBuf>,
    pub error: Option<PathBuf>,
    pub wall_time: Option<Duration>,
    pub setup: Setup,
    /// The node agent's supervisor runs in place of `executable`.
    pub is_service: bool,
}

/// From a keeper, a runner or an install worker to the agent above it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerToAgent {
    /// Opens each of a keeper's connections. The other workers do not introduce themselves.
    Keeping(Keeper, Box<Allocation>),
    /// A keeper that is about to exit sends only this on a new connection. The agent closes the
    /// connection when the attempt's VMs have stopped.
    Leaving(AttemptId),
    /// `exec` sends only this on a new connection.
    Adopt(Request),
    Report(NodeReport),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentToWorker {
    Order(NodeOrder),
    /// A VM uses the keeper's cores, so the keeper must send `Leaving` before it exits.
    Hosting,
    /// That VM's job is resumable, so the allocation's end is for its host to hear, and not for it.
    Resumable,
    /// For a keeper to tell the commands that wait for their nodes.
    Progress(String),
    /// No VM on the keeper's cores runs anything of the job.
    Vacated,
    /// For a keeper, from the VM on its cores.
    #[serde(rename = "errand")]
    HostTask {
        call: u64,
        #[serde(rename = "errand")]
        task: HostTask,
    },
    /// Kill what is left of the payload and exit with this status.
    Dismiss {
        exit: Exit,
        #[serde(default)]
        failure: Option<Failure>,
    },
    /// The answer to `Adopt`.
    Adopted(Answer),
}

/// Why an adopted job has lost its nodes. Its keepers tell the commands that wait for them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub reason: String,
    /// Whether another start of the job might succeed.
    pub site_fault: bool,
}
