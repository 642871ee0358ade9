#!/bin/busybox sh
# A guest's first process: mounts the root, unpacks the node agent from its disk, and runs it.
agent=@AGENT_PATH@
bin=${agent%/*}
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

fail() {
    echo "topcluster loader: $*"
    poweroff -f
}

mkdir -p /proc /sys /dev /root
# Busybox finds its other commands through /proc.
/bin/busybox mount -t proc -o nosuid,nodev,noexec proc /proc
mount -t sysfs -o nosuid,nodev,noexec sysfs /sys
mount -t devtmpfs -o nosuid devtmpfs /dev
for module in /modules/*; do insmod "$module"; done

for disk in /sys/block/vd*; do
    serial=
    read -r serial <"$disk/serial"
    if [ "$serial" = @AGENT_DISK_SERIAL@ ]; then
        agent_disk=/dev/${disk##*/}
    else
        root_disk=${root_disk:-/dev/${disk##*/}}
    fi
done
[ -n "$agent_disk" ] || fail "no virtio disk has the serial number @AGENT_DISK_SERIAL@"
mount -t ext4 -o noatime,noinit_itable "$root_disk" /root || fail "cannot mount the root disk"

mount -t tmpfs -o nosuid,nodev,mode=755,size=50% run /root/run
mkdir -p /dev/pts /dev/shm "/root$bin"
mkdir -m 1777 /root/run/lock
mount -t devpts -o nosuid,noexec,gid=5,mode=620,ptmxmode=666 devpts /dev/pts
mount -t tmpfs -o nosuid,nodev shm /dev/shm
mount -t cgroup2 -o nosuid,nodev,noexec cgroup2 /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up

tar -xof "$agent_disk" -C "/root$bin" || fail "cannot unpack the node agent"
chmod 755 "/root$agent"
cp /bin/busybox "/root$bin/"
for mounted in /sys /dev /proc; do mount -o move $mounted /root$mounted; done

# A shell reaps every orphan while it waits for its own child.
exec /bin/busybox switch_root /root "$bin/busybox" sh -c '
    "$0" guest
    echo "topcluster loader: the node agent ended with status $?"
    poweroff -f' "$agent"
