//! The options of `sbatch`. All are listed, because it takes any unambiguous abbreviation, and
//! one must not reach it under a name that we have not recognised.

use std::sync::LazyLock;

use crate::error::{ReadError, Result, excerpt};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    Interpret,
    /// The option is passed to the placeholder.
    Pass,
    /// The option is passed, but another scheduler can do without it.
    Advise,
    /// The option is passed, and asks for something that a VM cannot be given.
    BareMetal,
    /// The option is treated as `BareMetal`, unless it asks for no device.
    Devices,
    /// The option changes only what `sbatch` prints, or has no effect in a script.
    Skip,
    Refuse(&'static str),
}

/// A name ends in `=` if a value must follow and in `?` if one may be attached. It may have its
/// letter and a colon in front.
const OPTIONS: &[(Treatment, &str)] = &[
    (
        Treatment::Interpret,
        "A:account= a:array= D:chdir= c:cpus-per-task= d:dependency= e:error= x:exclude= \
         exclusive? export= H:hold i:input= J:job-name= mem= mem-per-cpu= mem-per-gpu= \
         O:overcommit W:wait no-requeue w:nodelist= \
         N:nodes= n:ntasks= ntasks-per-node= tasks-per-node= open-mode= o:output= p:partition= \
         requeue signal= t:time=",
    ),
    (
        Treatment::Pass,
        "batch= b:begin= cluster-constraint= C:constraint= contiguous S:core-spec= \
         cores-per-socket= cpu-freq= deadline= delay-boot= m:distribution= B:extra-node-info= \
         extra= hint= L:licenses= mcs-label= mincpus= k:no-kill? ntasks-per-core= \
         ntasks-per-socket= s:oversubscribe power= prefer= q:qos= reboot reservation= \
         sockets-per-node= spread-job switches= thread-spec= threads-per-core= time-min= tmp= \
         use-min-nodes wait-all-nodes= cpus-per-gpu= gpu-bind= gpu-freq= gres-flags= \
         ntasks-per-gpu= ntasks-per-tres= oom-kill-step? resv-ports? segment= stepmgr tres-bind=",
    ),
    (
        Treatment::Advise,
        "acctg-freq= comment= mail-type= mail-user= nice? priority= profile= wckey=",
    ),
    (Treatment::BareMetal, "bb= context= mem-bind= network="),
    (
        Treatment::Devices,
        "G:gpus= gpus-per-node= gpus-per-socket= gpus-per-task= gres= tres-per-task=",
    ),
    (Treatment::Skip, "h:help ignore-pbs usage v:verbose V:version wrap="),
    (Treatment::Interpret, "kill-on-invalid-dep= get-user-env? propagate? parsable Q:quiet"),
    // Our plug-in adds these.
    (Treatment::Interpret, "os= app= image= root save-image= publish= resumable total-time="),
    (Treatment::Refuse("a job runs as its submitter"), "gid= uid="),
    (Treatment::Refuse("a job runs at the site to which it is submitted"), "M:clusters= cluster="),
    (Treatment::Refuse("name an image with --image"), "container= container-id="),
    (Treatment::Refuse("the master cannot read your files"), "bbf= export-file= F:nodefile="),
    (Treatment::Refuse("the script would not run"), "autocomplete= external test-only"),
];

/// The variables that stand for options, in the order in which `sbatch` reads them.
pub(super) const VARIABLES: &str = "\
    SBATCH_ACCOUNT=account SBATCH_ARRAY_INX=array SBATCH_ACCTG_FREQ=acctg-freq SBATCH_BATCH=batch \
    SBATCH_BURST_BUFFER=bb SBATCH_CLUSTER_CONSTRAINT=cluster-constraint SBATCH_CLUSTERS=clusters \
    SLURM_CLUSTERS=clusters SBATCH_CONTAINER=container SBATCH_CONTAINER_ID=container-id \
    SBATCH_CONSTRAINT=constraint SBATCH_CORE_SPEC=core-spec SBATCH_CPU_FREQ_REQ=cpu-freq \
    SBATCH_CPUS_PER_GPU=cpus-per-gpu SBATCH_DELAY_BOOT=delay-boot \
    SBATCH_DISTRIBUTION=distribution SBATCH_EXCLUSIVE=exclusive SBATCH_EXPORT=export \
    SBATCH_GET_USER_ENV=get-user-env SBATCH_GRES=gres SBATCH_GRES_FLAGS=gres-flags \
    SBATCH_GPUS=gpus SBATCH_GPU_BIND=gpu-bind SBATCH_GPU_FREQ=gpu-freq \
    SBATCH_GPUS_PER_NODE=gpus-per-node SBATCH_GPUS_PER_SOCKET=gpus-per-socket \
    SBATCH_GPUS_PER_TASK=gpus-per-task SLURM_HINT=hint SBATCH_HINT=hint \
    SBATCH_IGNORE_PBS=ignore-pbs SBATCH_JOB_NAME=job-name SBATCH_MEM_BIND=mem-bind \
    SBATCH_MEM_PER_CPU=mem-per-cpu SBATCH_MEM_PER_GPU=mem-per-gpu SBATCH_MEM_PER_NODE=mem \
    SBATCH_NETWORK=network SBATCH_NO_KILL=no-kill SBATCH_NO_REQUEUE=no-requeue \
    SBATCH_OPEN_MODE=open-mode SBATCH_OVERCOMMIT=overcommit SBATCH_PARTITION=partition \
    SBATCH_POWER=power SBATCH_PROFILE=profile SBATCH_QOS=qos SBATCH_REQ_SWITCH=switches \
    SBATCH_REQUEUE=requeue SBATCH_RESERVATION=reservation SBATCH_SIGNAL=signal \
    SBATCH_SPREAD_JOB=spread-job SBATCH_THREAD_SPEC=thread-spec \
    SBATCH_THREADS_PER_CORE=threads-per-core SBATCH_TIMELIMIT=time SBATCH_TRES_BIND=tres-bind \
    SBATCH_TRES_PER_TASK=tres-per-task SBATCH_USE_MIN_NODES=use-min-nodes SBATCH_WAIT=wait \
    SBATCH_WAIT_ALL_NODES=wait-all-nodes SBATCH_WAIT4SWITCH=switches SBATCH_WCKEY=wckey \
    SBATCH_ERROR=error SBATCH_INPUT=input SBATCH_OUTPUT=output";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    Nothing,
    Value,
    Optional,
}

#[derive(Clone, Copy)]
pub(super) struct Known {
    pub(super) name: &'static str,
    letter: &'static str,
    pub(super) takes: Takes,
    pub(super) treatment: Treatment,
}

static ALL: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let of_row = |(treatment, entries): &(Treatment, &'static str)| {
        let treatment = *treatment;
        entries.split_whitespace().map(move |entry: &'static str| {
            let (letter, rest) = entry.split_once(':').unwrap_or(("", entry));
            let takes = match rest.chars().last() {
                Some('=') => Takes::Value,
                Some('?') => Takes::Optional,
                _ => Takes::Nothing,
            };
            Known { name: rest.trim_end_matches(['=', '?']), letter, takes, treatment }
        })
    };
    OPTIONS.iter().flat_map(of_row).collect()
});

pub(super) fn by_letter(letter: char) -> Option<Known> {
    ALL.iter().copied().find(|known| known.letter.starts_with(letter))
}

/// Returns `None` for an option that only a plug-in or a later Slurm could know.
pub(super) fn by_name(line: u32, name: &str) -> Result<Option<Known>> {
    let begun: Vec<_> = ALL.iter().copied().filter(|known| known.name.starts_with(name)).collect();
    match (begun.iter().find(|known| known.name == name), &begun[..]) {
        (Some(known), _) | (None, [known]) => Ok(Some(*known)),
        (None, []) => Ok(None),
        (None, [one, other, ..]) => {
            let (name, one, other) = (excerpt(name), one.name, other.name);
            Err(ReadError::unusable(line, format!("--{name} could mean --{one} or --{other}")))
        }
    }
}

pub(super) fn nearest(name: &str) -> Option<&'static str> {
    topcluster_spelling::nearest(name, ALL.iter().copied().map(|known| known.name))
}
