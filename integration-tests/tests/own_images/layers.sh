#!/bin/sh
# Makes the OCI layout `layout`, whose image `latest` has `tree` and two layers that change it.
set -eu

layer() {
    umoci unpack --image layout:latest bundle
    (cd bundle/rootfs && sh -ec "$1")
    umoci repack --image layout:latest bundle
    rm -rf bundle
}

umoci init --layout layout
umoci new --image layout:latest
layer 'cp -a ../../tree/. .; mkdir -p data/gone/deep data/opaque data/kept
    cd data; echo old >gone/deep/file; echo old >opaque/old; echo old >replaced; echo one >kept/first
    ln kept/first kept/second; ln -s kept link; mkfifo pipe; mknod null c 1 3
    echo secret >closed; chown 70000:80000 closed; chmod 600 closed
    cp ../bin/busybox .; chmod 4755 busybox; setfattr -n user.note -v "a b" replaced'
layer 'cd data; rm -r gone; echo new >replaced; rm kept/first; chmod 1777 kept; echo "ü" >"kept/a ü"'
mkdir -p opaque/data/opaque
touch opaque/data/opaque/.wh..wh..opq opaque/data/opaque/new
tar -C opaque -cf opaque.tar data/opaque
umoci raw add-layer --image layout:latest opaque.tar
umoci config --image layout:latest --config.env COLOUR=image --config.entrypoint echo --config.cmd first
