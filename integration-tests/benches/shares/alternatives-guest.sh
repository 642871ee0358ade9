#!/bin/sh -e
busybox=/run/topcluster/bin/busybox
mkdir /virtiofs /sftp
modprobe virtiofs
$busybox mount -t virtiofs home /virtiofs
$busybox ip address add 10.77.200.10/16 dev eth0
$busybox ip link set eth0 up
LD_LIBRARY_PATH=/virtiofs/sshfs /virtiofs/sshfs/sshfs -o directport=2222 10.77.0.1: /sftp
sh /virtiofs/workload.sh /tmp /virtiofs /sftp
