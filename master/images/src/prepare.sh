# mmdebstrap's last hook: makes the tree ROOT a guest, and leaves vmlinuz and initrd in SCRATCH.
set -eu
umask 022
root=$1 scratch=$2
cd "$scratch"

# The kernel is unpacked rather than installed, which would bring in udev and initramfs-tools.
# APT_CONFIG points this machine's apt at the tree.
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
kernel=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
apt-get -o APT::Sandbox::User=root download "$kernel" busybox-static
unset APT_CONFIG
for package in ./*.deb; do dpkg-deb --extract "$package" unpacked; done
version=${kernel#linux-image-}
mkdir -p "$root/usr/lib/modules"
mv "$(find unpacked -type d -path "*/lib/modules/$version")" "$root/usr/lib/modules/"
mv "unpacked/boot/vmlinuz-$version" vmlinuz
chroot "$root" depmod "$version"

# Nothing in the initramfs is compressed: emulation makes unpacking slow.
mkdir -p initramfs/bin initramfs/modules
busybox=$scratch/initramfs/bin/busybox
mv "$(find unpacked -type f -path '*/bin/busybox')" "$busybox"
install -m 755 init initramfs/init
chroot "$root" modprobe --set-version "$version" --show-depends --all \
    virtio_pci virtio_blk virtio_console virtio_net virtio_rng ext4 >needed
number=10
for module in $(awk '$1 == "insmod" && !seen[$2]++ { print $2 }' needed); do
    copy=initramfs/modules/$number-${module##*/}
    cp "$root$module" "$copy"
    case $copy in *.xz) "$busybox" unxz "$copy" ;; esac
    number=$((number + 1))
done
(cd initramfs && find . | sort | "$busybox" cpio -o -H newc) >initrd

cd "$root"
# No identity or key, of this machine or made while installing, may be common to all guests.
rm -f etc/resolv.conf etc/hostname etc/machine-id var/lib/dbus/machine-id \
    etc/munge/munge.key etc/ssh/ssh_host_*
: >etc/resolv.conf
echo localhost >etc/hostname
printf '127.0.0.1\tlocalhost\n::1\tlocalhost\n' >etc/hosts

# What is installed in a guest need not survive a crash.
echo force-unsafe-io >etc/dpkg/dpkg.cfg.d/topcluster
cat >etc/apt/apt.conf.d/50topcluster <<'END'
APT::Install-Recommends "false";
Acquire::Languages "none";
END
