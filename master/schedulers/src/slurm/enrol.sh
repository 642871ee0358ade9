cd "$directory"
chmod 644 slurm.conf cgroup.conf

# Starting a program is slow under emulation, so what an earlier job has done is not done again.
[ -d /etc/slurm ] && [ -d /run/munge ] || mkdir -p /etc/slurm /run/munge
[ -L /etc/slurm/slurm.conf ] || ln -sf "$directory/slurm.conf" "$directory/cgroup.conf" /etc/slurm/
has_slurm_user() {
    while IFS=: read -r _ _ uid _; do
        [ "$uid" != "$slurm_uid" ] || return 0
    done </etc/passwd
    return 1
}
has_slurm_user || echo "slurm$slurm_uid:x:$slurm_uid:65534::/nonexistent:/usr/sbin/nologin" >>/etc/passwd

# Slurm drains a node that has less memory than it claims.
read -r _ total_kib _ </proc/meminfo
[ "$memory_mib" -le $((total_kib / 1024)) ] || memory_mib=$((total_kib / 1024))

# Forced past the socket that an earlier job's munged left when it was killed.
munged --force --key-file="$directory/munge.key" --pid-file="$directory/munged.pid" \
    --seed-file="$directory/munged.seed" --log-file="$directory/munged.log"
slurmd -Z -N "$name" --conf "CPUs=$cores Boards=1 SocketsPerBoard=1 CoresPerSocket=$cores \
ThreadsPerCore=1 RealMemory=$memory_mib Feature=$feature,$name"
