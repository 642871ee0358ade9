#!/usr/bin/env bash
# Starts a sandbox of a release, whose nodes run that release's Debian packages.
# Usage: released-site.sh PACKAGES DIRECTORY [OPTIONS OF sandbox up]
#
# Each node has its own /usr, /etc/topcluster and dpkg database, so the machine's are not changed.
# The site lasts until `sandbox down`, and cannot be resumed.

set -euo pipefail
packages=$(realpath "$1") site=$(realpath --canonicalize-missing "$2")
shift 2
here=$(dirname -- "$(realpath "$0")")

# A release builds its own images, which would replace those of other sandboxes.
export TOPCLUSTER_CACHE=${TOPCLUSTER_CACHE:-/var/cache/topcluster}/released

mkdir -p "$site/release"
for package in "$packages"/*.deb; do
    dpkg-deb --extract "$package" "$site/release"
done
programs=$site/release/usr/libexec/topcluster
cp "$site/release/usr/bin/topcluster" "$programs"
"$programs/topcluster" sandbox up --dir "$site" "$@"

on() {
    "$programs/topcluster" sandbox exec --dir "$site" --user root --host "$1" -- "${@:2}"
}

# All nodes share /run.
on front mkdir -p /run/packages/released
tar -C "$packages" -c . | on front tar -C /run/packages/released -x
on front tee /run/packages/systemctl <"$here/systemctl.sh" >/dev/null

nodes=$(on front ls /run/sandbox/nodes)
for node in $nodes; do
    on "$node" bash -euo pipefail -s "$node" <<'END'
node=$1 own=/run/sandbox/private/dir/state/packages/$1
role=host configured=$node
[[ $node != front ]] || role=master configured=master
cd /
mkdir -p "$own/etc" /var/log/apt
for directory in /usr /var/lib/dpkg; do
    layer=$own$directory
    mkdir -p "$layer"/{upper,work}
    mount -t overlay -o "lowerdir=$directory,upperdir=$layer/upper,workdir=$layer/work" overlay "$directory"
done
for directory in /var/lib/apt /var/cache/{apt,debconf}; do
    mount -t tmpfs tmpfs "$directory"
done
# Other packages' triggers would write to the machine's caches.
: >/var/lib/dpkg/triggers/File
install /run/packages/systemctl /usr/bin/systemctl

cp -p /etc/topcluster/agents.pem "$own/etc"
configuration=$(cat "/etc/topcluster/$configured.toml")
mount --bind "$own/etc" /etc/topcluster
dpkg --install /run/packages/released/topcluster{,"-$role"}_*.deb >/dev/null
echo "$configuration" >"/etc/topcluster/$role.toml"

# The sandbox starts its daemons with these paths.
mkdir -p /usr/libexec/topcluster
ln -s /usr/bin/topcluster /usr/libexec/topcluster/topcluster
[[ $node == front ]] || ln -s host.toml "/etc/topcluster/$node.toml"
END
done

# Packages' scripts call systemctl only if this exists.
on front mkdir -p /run/systemd/system
for node in $nodes; do
    on "$node" systemctl try-restart topcluster-master topcluster-host
done
