# Arguments: the position and the job's tasks per node, as in 4(x2),1; then the keeper's command.
keep='
position=$1 layout=$2,
shift 2
skip=$position
while [ -n "$layout" ]; do
    run=${layout%%,*} layout=${layout#*,} count=1
    case $run in *x*) count=${run#*x} count=${count%?} ;; esac
    [ "$skip" -lt "$count" ] && break
    skip=$((skip - count))
done
exec "$@" --position "$position" --cores $((${run%%[!0-9]*} * per_task))'
keep="per_task=$((${SLURM_CPUS_PER_TASK:-1}))$keep"
set -- "$SLURM_TASKS_PER_NODE" "$@" --hosts "$SLURM_JOB_NUM_NODES"
[ "$SLURM_JOB_NUM_NODES" -gt 1 ] || exec /bin/sh -c "$keep" keeper 0 "$@"

# An overlapping step takes no CPUs or memory from the payload's steps.
others=$((SLURM_JOB_NUM_NODES - 1))
srun --job-name=keepers --overlap --whole --mem=0 --cpu-bind=none --mpi=none \
    --nodes=$others --ntasks=$others --ntasks-per-node=1 --exclude="$SLURMD_NODENAME" \
    --kill-on-bad-exit=0 --wait=0 --export=ALL --input=none \
    /bin/sh -c 'set -- $((SLURM_PROCID + 1)) "$@"; '"$keep" keeper "$@" &
step=$!

# Slurm kills what is left when this script ends, so it outlasts the keepers' SIGTERM.
trap : TERM
/bin/sh -c "$keep" keeper 0 "$@"
status=$?
patience=100
while [ $((patience -= 1)) -gt 0 ] && kill -0 $step 2>/dev/null; do sleep 0.05; done
exit $status
