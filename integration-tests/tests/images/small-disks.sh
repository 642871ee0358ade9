#!/bin/bash
# small-disks.sh IMAGE DIR MARK...: for each mark, makes DIR/MARK with the files of a built image
# that has lost all that a shell does not need, and whose /etc/mark says which it is.
set -euo pipefail
image=$1 out=$2
shift 2
files=$image/$(sed -n 's/^revision = "\(.*\)"/\1/p' "$image/manifest.toml")
mkdir -p "$out/root"
cd "$out"
qemu-img convert -O raw "$files/disk.qcow2" disk.raw
debugfs -R 'rdump / root' disk.raw 2>/dev/null
rm -rf disk.raw root/lost+found root/boot/* root/var/{cache,lib/apt,lib/dpkg} \
    root/usr/share/{doc,info,locale,man,zoneinfo} root/usr/lib/*/{gconv,perl-base}
find root/usr/lib/modules -name '*.ko*' ! -name 'virtio*' ! -name 'fuse*' ! -name '*failover*' -delete
chmod 1777 root/tmp root/var/tmp
for mark; do
    mkdir "$mark"
    echo "$mark" >root/etc/mark
    mke2fs -q -t ext4 -O ^has_journal -d root disk.raw 512M >/dev/null
    qemu-img convert -c -o compression_type=zstd -O qcow2 disk.raw "$mark/disk.qcow2"
    cp "$files"/{vmlinuz,initrd,fingerprint} "$mark"
    rm disk.raw
done
rm -rf root
