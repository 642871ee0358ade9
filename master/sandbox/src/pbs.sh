# Starts one of OpenPBS's daemons in the foreground, after making what it needs in PBS_HOME.
# `hosts` has NAME:CORES:MIB for each host.
set -e
. /etc/pbs.conf
cd "$PBS_HOME"

# The daemons keep a file a day, which goes with the sandbox's other logs.
log_to() {
    mkdir -p "/var/log/pbs/$2"
    ln -sfn "/var/log/pbs/$2" "$1"
}

configure() {
    until qstat -B >/dev/null 2>&1; do sleep 0.1; done
    if ! qstat -Q batch >/dev/null 2>&1; then
        qmgr -c 'create queue batch queue_type=execution,enabled=True,started=True'
        qmgr -c 'set server default_queue=batch,job_history_enable=True,scheduling=True'
    fi
    for host in $hosts; do
        name=${host%%:*} size=${host#*:}
        pbsnodes "$name" >/dev/null 2>&1 || qmgr -c "create node $name"
        qmgr -c "set node $name resources_available.ncpus=${size%:*}"
        qmgr -c "set node $name resources_available.mem=${size#*:}mb"
    done
    touch /run/pbs-configured
}

mkdir -p spool
chmod 1777 spool
[ -e pbs_environment ] || echo PATH=/bin:/usr/bin >pbs_environment
case $1 in
comm)
    install -d -m 750 server_priv
    log_to comm_logs comm
    exec "$PBS_EXEC/sbin/pbs_comm" -N
    ;;
server)
    (cd server_priv && install -d -m 750 accounting jobs users hooks hooks/tmp)
    log_to server_logs server
    export PBS_DATA_SERVICE_USER=postgres
    if [ ! -e /run/postgresql ]; then
        install -d -o $PBS_DATA_SERVICE_USER /run/postgresql
        # Left by the sandbox's last run, whose process ids mean nothing now.
        rm -f datastore/pbs_dblock datastore/postmaster.pid
    fi
    start=warm
    if [ ! -e datastore ]; then
        printf %s $PBS_DATA_SERVICE_USER >server_priv/db_user
        (. "$PBS_EXEC/libexec/pbs_db_env" && "$PBS_EXEC/libexec/pbs_db_utility" install_db)
        start=create
    fi
    [ -e /run/pbs-configured ] || configure &
    exec "$PBS_EXEC/sbin/pbs_server" -N -t $start
    ;;
sched)
    install -d -m 750 sched_priv
    for file in sched_config holidays resource_group dedicated:dedicated_time; do
        [ -e "sched_priv/${file#*:}" ] || cp "$PBS_EXEC/etc/pbs_${file%:*}" "sched_priv/${file#*:}"
    done
    log_to sched_logs sched
    exec "$PBS_EXEC/sbin/pbs_sched" -N
    ;;
mom)
    install -d aux
    install -d -m 700 checkpoint
    install -d -m 751 mom_priv mom_priv/jobs mom_priv/hooks mom_priv/hooks/tmp
    install -d -m 1777 undelivered
    echo "\$usecp *:/home/ /home/" >mom_priv/config
    log_to mom_logs "$(uname -n)"
    exec "$PBS_EXEC/sbin/pbs_mom" -N
    ;;
esac
