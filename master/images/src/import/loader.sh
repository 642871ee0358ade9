# Started by systemd: takes the node agent from its disk, and becomes it.
set -e
agent=@AGENT_PATH@
bin=${agent%/*}

# The agent needs the network card under its final name.
udevadm settle
disk=$(grep -l -x @AGENT_DISK_SERIAL@ /sys/block/vd*/serial)
disk=${disk%/serial}

# /run often allows no programs.
mkdir -p "${bin%/*}"
mount -t tmpfs -o nosuid,nodev,mode=755 topcluster "${bin%/*}"
mkdir "$bin"
# The archive is one header and one file, and not every image has tar.
dd if="/dev/${disk##*/}" of="$agent" bs=1M skip=512 iflag=skip_bytes status=none
chmod 755 "$agent"
exec "$agent" guest
