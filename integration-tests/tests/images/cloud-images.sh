#!/bin/sh
# Makes two stock cloud images from Debian 12's packages in the directory $1, unless this version
# of the script has made them. Nothing in them knows of TopCluster.
#
#   bios.raw     DOS partition table, GRUB for BIOS, XFS
#   uefi.qcow2   GPT, GRUB for UEFI, ext4 with an orphan file and an SELinux label
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin
version=$(sha256sum <"$0")
mkdir -p "$1"
cd "$1"
exec 9>lock
flock 9
[ "$(cat version 2>/dev/null)" != "$version" ] || exit 0
rm -rf version work bios.raw uefi.qcow2
mkdir work
cd work

# The initramfs is kept small, since emulation makes unpacking it slow.
mkdir -p early/etc/initramfs-tools/conf.d early/usr/share/initramfs-tools/modules.d
printf '%s\n' virtio_pci virtio_blk ext4 xfs >early/usr/share/initramfs-tools/modules.d/cloud
printf 'MODULES=list\nCOMPRESS=lz4\nRESUME=none\n' >early/etc/initramfs-tools/conf.d/cloud
# shellcheck disable=SC2016 # mmdebstrap gives each hook the root as $1
mmdebstrap --quiet --mode=unshare --variant=essential \
    --include=systemd-sysv,udev,cron,lz4,initramfs-tools,linux-image-cloud-amd64 \
    --include=grub-pc-bin,grub-efi-amd64-bin \
    --essential-hook='cp -r early/etc early/usr "$1"' \
    bookworm root 'deb http://deb.debian.org/debian bookworm main'

echo 'LABEL=root / auto defaults 0 0' >root/etc/fstab
: >root/etc/machine-id
ln -sf /run/systemd/resolve/stub-resolv.conf root/etc/resolv.conf
chcon system_u:object_r:systemd_unit_file_t:s0 root/etc/systemd/system
mkdir -p root/boot/grub
cat >root/boot/grub/grub.cfg <<'END'
linux /vmlinuz root=LABEL=root ro console=ttyS0 quiet no_timer_check cryptomgr.notests
initrd /initrd.img
boot
END
grub() {
    format=$1 prefix=$2
    shift 2
    chroot root grub-mkimage --format="$format" --prefix="$prefix/boot/grub" linux normal "$@"
}

truncate --size 1G ext4 xfs
mke2fs -q -t ext4 -O orphan_file,metadata_csum_seed -L root -d root ext4
mkfs.xfs -q -L root xfs
mkdir mounted
unshare --mount sh -ec 'mount -o loop xfs mounted; cp -a root/. mounted; umount mounted'
place() {
    dd if="$1" of="$2" oflag=seek_bytes seek="$3" bs=1M conv=notrunc,sparse status=none
}

truncate --size 1025M ../bios.raw
place root/usr/lib/grub/i386-pc/boot.img ../bios.raw 0
dd if=/dev/zero of=../bios.raw bs=1 seek=440 count=72 conv=notrunc status=none
echo 'start=1MiB, bootable' | sfdisk --quiet ../bios.raw
grub i386-pc '(,msdos1)' biosdisk part_msdos xfs >core.img
place core.img ../bios.raw 512
place xfs ../bios.raw 1M

grub x86_64-efi '(,gpt2)' part_gpt ext2 >BOOTX64.EFI
mformat -C -T 16384 -h 16 -s 32 -i esp ::
mmd -i esp EFI EFI/BOOT
mcopy -i esp BOOTX64.EFI ::EFI/BOOT
truncate --size 1034M uefi.raw
printf 'label: gpt\nstart=1MiB, size=8MiB, type=U\nsize=1GiB\n' | sfdisk --quiet uefi.raw
place esp uefi.raw 1M
place ext4 uefi.raw 9M
qemu-img convert -O qcow2 uefi.raw ../uefi.qcow2

cd ..
rm -rf work
echo "$version" >version
