# Runs slurmd in the foreground. With cgroup v2 it gets a new cgroup of its own, as under systemd,
# because Slurm 24.11 rearranges whatever shares one with it.
set -eu
if [ -e /sys/fs/cgroup/cgroup.procs ]; then
    cgroup=$(mktemp --directory /sys/fs/cgroup/system.slice/slurmd-XXXXXX)
    chmod 755 "$cgroup"
    echo 0 >"$cgroup/cgroup.procs"
fi
exec slurmd -D
