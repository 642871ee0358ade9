cd "$directory"
chmod 755 .
chmod 644 slurm.conf cgroup.conf
mkdir -p spool /etc/slurm /run/munge
chmod 755 spool /etc/slurm /run/munge
ln -sf "$directory/slurm.conf" "$directory/cgroup.conf" /etc/slurm/
[ "$slurm_uid" = 0 ] || getent passwd "$slurm_uid" >/dev/null ||
    echo "slurm$slurm_uid:x:$slurm_uid:65534::/nonexistent:/usr/sbin/nologin" >>/etc/passwd

# Slurm drains a node that has less memory than it claims.
read -r _ total_kib _ </proc/meminfo
[ "$memory_mib" -le $((total_kib / 1024)) ] || memory_mib=$((total_kib / 1024))

# Forced past the socket that an earlier job's munged left when it was killed.
munged --force --key-file="$directory/munge.key" --pid-file="$directory/munged.pid" \
    --seed-file="$directory/munged.seed" --log-file="$directory/munged.log"
slurmd -Z -N "$name" --conf "CPUs=$cores Boards=1 SocketsPerBoard=1 CoresPerSocket=$cores \
ThreadsPerCore=1 RealMemory=$memory_mib Feature=$feature,$name"
