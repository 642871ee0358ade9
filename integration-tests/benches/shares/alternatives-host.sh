# Boots a guest whose "agent" is alternatives-guest.sh, with alice's home by virtiofs and by SFTP.
home=$(echo ~alice) image=$(dirname /var/lib/topcluster-images/debian-12/*/disk.qcow2 | tail -n 1)
cd "$home"
mkdir sshfs
cp /usr/bin/sshfs $(ldd /usr/bin/sshfs | grep -o '/[^ ]*' | grep -v '/libc\.\|/ld-') sshfs
tar -cf agent.tar topcluster-node
ip tuntap add by-hand mode tap
ip link set by-hand master br0 up
busybox nc -l -p 2222 -e /usr/lib/openssh/sftp-server -d "$home" >/dev/null 2>&1 &
/usr/lib/qemu/virtiofsd --socket-path=/run/virtiofs -o "source=$home,sandbox=chroot" >/dev/null 2>&1 &
until [ -S /run/virtiofs ]; do sleep 0.1; done
qemu-system-x86_64 -nodefaults -display none -no-reboot -serial stdio \
    -accel tcg,tb-size=64 -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt -m 384 \
    -object memory-backend-memfd,id=ram,size=384M,share=on -numa node,memdev=ram \
    -kernel "$image/vmlinuz" -initrd "$image/initrd" \
    -append "$(sed -n 's/^command_line = "\(.*\)"/\1/p' "$image/../manifest.toml")" \
    -drive "file=$image/disk.qcow2,if=virtio,snapshot=on,cache=unsafe" \
    -drive file=agent.tar,format=raw,if=none,id=agent \
    -device virtio-blk-pci,drive=agent,serial=topcluster-agent \
    -netdev tap,id=net,ifname=by-hand,script=no,downscript=no -device virtio-net-pci,netdev=net,romfile= \
    -chardev socket,id=home,path=/run/virtiofs -device vhost-user-fs-pci,chardev=home,tag=home \
    -monitor unix:/run/monitor,server,nowait </dev/null &
until [ -S /run/monitor ]; do sleep 0.1; done
perl -MIO::Socket::UNIX -e '$qemu = IO::Socket::UNIX->new("/run/monitor");
    print $qemu "migrate exec:cat>/dev/null\n"; alarm 5;
    while (<$qemu>) { print("saving with virtiofs: $_"), last if /Error/ }'
wait $!
