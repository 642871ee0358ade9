# "$@" is the keeper's command, $tools a PATH with Slurm's commands, $relays pairs of signals,
# $died the signal by which the keeper says that the payload died of one, and $apart srun's option
# for a step that no other step waits for.

# Arguments: the job's CPUs per node, as in 4(x2),1; the index of the host that runs this script,
# whose keeper has position 0; this host's index; then the keeper's command.
keep='
layout=$1, first=$2 index=$3
shift 3
position=$((index == first ? 0 : index < first ? index + 1 : index))
while [ -n "$layout" ]; do
    run=${layout%%,*} layout=${layout#*,} count=1
    case $run in *x*) count=${run#*x} count=${count%?} ;; esac
    [ "$index" -lt "$count" ] && break
    index=$((index - count))
done
exec "$@" --position "$position" --cores "${run%%[!0-9]*}"'
hosts=$SLURM_JOB_NUM_NODES layout=$SLURM_JOB_CPUS_PER_NODE first=0 step=
set -- "$@" --hosts "$hosts"

if [ "$hosts" -gt 1 ]; then
    first=$(PATH=$tools; scontrol show hostnames | grep -nxF "$SLURMD_NODENAME")
    first=$((${first%%:*} - 1))
    # The step spans all hosts, so it fits any allocation. It is in a session of its own, since srun
    # dies of most signals.
    (
        PATH=$tools job=$SLURM_JOB_ID
        # srun and its plug-in would take the job's options from these.
        unset TOPCLUSTER_OS TOPCLUSTER_APP TOPCLUSTER_IMAGE TOPCLUSTER_ROOT TOPCLUSTER_SAVE_IMAGE TOPCLUSTER_PUBLISH
        unset TOPCLUSTER_RESUMABLE TOPCLUSTER_TOTAL_TIME
        unset $(env | sed -n '/^SLURM_CONF/d; s/^\(\(SLURM\|SRUN\)_[A-Z0-9_]*\)=.*/\1/p')
        exec setsid srun --jobid="$job" --job-name=keepers "$apart" --whole --mem=0 \
            --nodes="$hosts" --ntasks="$hosts" --ntasks-per-node=1 --cpu-bind=none --mpi=none \
            --distribution=block --kill-on-bad-exit=0 --wait=0 --export=ALL --input=none \
            /bin/sh -c '[ "$SLURM_NODEID" != "$2" ] || exit 0
                layout=$1 first=$2; shift 2; set -- "$layout" "$first" "$SLURM_NODEID" "$@"'"$keep" \
            keeper "$layout" "$first" "$@"
    ) &
    step=$!
fi

# Slurm takes this shell for the job's script, so it tells the keeper of each signal.
/bin/sh -c "$keep" keeper "$layout" "$first" "$first" "$@" &
keeper=$!
for pair in $relays; do trap "signalled=yes; kill -${pair#*:} $keeper" "${pair%:*}"; done
has_died=
trap "signalled=yes has_died=yes; kill -$died $keeper" "$died"
# A signal interrupts the wait, and then the keeper's status is yet to come.
while signalled=; wait $keeper; status=$?; [ -n "$signalled" ] && [ $status -gt 128 ]; do :; done

# Slurm kills what is left when this script ends.
PATH=$tools patience=100
while [ $((patience -= 1)) -gt 0 ] && kill -0 $step 2>/dev/null; do sleep 0.05; done
if [ -n "$has_died" ] && [ $status -gt 128 ]; then
    ulimit -c 0
    trap - $((status - 128))
    kill -$((status - 128)) $$
fi
exit $status
