#!/bin/sh -e
busybox=/run/topcluster/bin/busybox
mkdir /virtiofs
modprobe virtiofs
$busybox mount -t virtiofs home /virtiofs
$busybox ip address add 10.77.200.10/16 dev eth0
$busybox ip link set eth0 up
cd /virtiofs
sh take-orders.sh 7002
