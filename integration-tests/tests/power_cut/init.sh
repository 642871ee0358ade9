#!/bin/busybox sh
# The guest's first process: a master with its state on the disk, and this test as its client.
/bin/busybox mkdir -p /proc /dev /sys /disk /run /tmp /etc
/bin/busybox mount -t proc proc /proc
mount -t devtmpfs devtmpfs /dev
mount -t sysfs sysfs /sys
for module in /modules/*; do insmod "$module"; done
ip link set lo up
mount -t ext4 /dev/vda /disk
echo 'alice:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
echo 'alice:x:1000:' >/etc/group
cat >/etc/master.toml <<END
state_dir = "/disk/master"
[api]
requests_per_second = 1000000
[agents]
listen = "127.0.0.1:7411"
credential = "/run/agents.pem"
[scheduler]
kind = "local"
END
{
    /topcluster serve --config /etc/master.toml 2>/tmp/log
    tail /tmp/log
    poweroff -f
} &
/client --ignored --nocapture power_cut::
poweroff -f
