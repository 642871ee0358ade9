# Boots a guest whose "agent" is virtiofs-guest.sh, with alice's home by virtiofs. It is as much like
# a job's VM as virtiofs allows. The benchmark puts `system`, `memory_mib` and `clock` in front.
image=$(dirname /var/lib/topcluster-images/"$system"/*/disk.qcow2 | tail -n 1)
cd ~alice
tar -cf agent.tar topcluster-node
ip tuntap add by-hand mode tap
ip link set by-hand master br0 up
/usr/lib/qemu/virtiofsd --socket-path=/run/virtiofs -o "source=$PWD,sandbox=chroot" >/dev/null 2>&1 &
until [ -S /run/virtiofs ]; do sleep 0.1; done
qemu-system-x86_64 -nodefaults -display none -no-reboot -serial file:/run/virtiofs-console -daemonize \
    -accel tcg,tb-size=64 -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+lahf_lm -m "$memory_mib" \
    -object "memory-backend-memfd,id=ram,size=${memory_mib}M,share=on" -numa node,memdev=ram \
    -kernel "$image/vmlinuz" -initrd "$image/initrd" \
    -append "$clock $(sed -n 's/^command_line = "\(.*\)"/\1/p' "$image/../manifest.toml")" \
    -drive "file=$image/disk.qcow2,if=virtio,snapshot=on,cache=unsafe" \
    -drive file=agent.tar,format=raw,if=none,id=agent \
    -device virtio-blk-pci,drive=agent,serial=topcluster-agent \
    -netdev tap,id=net,ifname=by-hand,script=no,downscript=no -device virtio-net-pci,netdev=net,romfile= \
    -chardev socket,id=home,path=/run/virtiofs -device vhost-user-fs-pci,chardev=home,tag=home \
    -monitor unix:/run/monitor,server,nowait
perl -MIO::Socket::UNIX -e '$qemu = IO::Socket::UNIX->new("/run/monitor");
    print $qemu "migrate exec:cat>/dev/null\n"; alarm 5;
    while (<$qemu>) { print("Saving with virtiofs: $_"), last if /Error/ }'
