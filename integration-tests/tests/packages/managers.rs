//! rpm and dpkg install, upgrade and remove the packages, in a private overlay on the machine's files.

use std::path::Path;
use std::process::Command;

use topcluster_integration_tests::{checkout, host_os, run};

use super::support::{assemble, sh};

/// The overlay has no running systemd or SELinux, so their commands only note their calls.
const SCRATCH_ROOT: &str = r#"
    mkdir layers root; mount -t tmpfs tmpfs layers; mkdir layers/{upper,work}
    mount -t overlay -o lowerdir=/,upperdir=layers/upper,workdir=layers/work overlay root
    mount --bind /dev root/dev; mount -t proc proc root/proc
    mkdir -p root/run/systemd/system root/etc/selinux/targeted/policy
    for command in bin/systemctl sbin/{semodule,selinuxenabled,load_policy,restorecon}; do
        printf '#!/bin/sh\necho ${0##*/} "$@" >>/calls\n' >root/usr/$command; chmod +x root/usr/$command
    done
    calls() { echo "-- $1"; grep -E 'restart|disable|semodule|restorecon' root/calls | sort; rm root/calls; }
"#;

/// rpm does not know what dpkg has installed, so it cannot check dependencies.
const RPM_LIFE: &str = r#"
    rpm() { command rpm --root "$PWD/root" --dbpath /var/lib/rpm "$@"; }
    rpm --install --nodeps old/*.rpm; calls install
    chroot root getent passwd topcluster-build | cut -d : -f 6
    chroot root stat -c '%a %n' /var/lib/topcluster-{host,images}
    chroot root topcluster --version | cut -d ' ' -f 1
    echo '# Ours' | tee -a root/etc/topcluster/host.toml >root/var/lib/topcluster-host/kept
    rpm --upgrade --nodeps new/*.rpm; calls upgrade
    tail -1 root/etc/topcluster/host.toml
    rpm --query --all --queryformat '%{name} %{release}\n' | sort
    rpm --verify --all --nodeps || true
    rpm --erase topcluster{,-master,-host,-slurm}; calls erase
    cd root; find etc usr var/lib -path '*topcluster*' -newer ../layers/work/work | sort
"#;

const RPM_EXPECTED: &str = "\
-- install
restorecon -R /var/lib/topcluster-images /var/lib/topcluster-host
semodule --noreload --store targeted --priority 200 --install /usr/share/selinux/packages/topcluster.cil
systemctl try-restart topcluster-host
systemctl try-restart topcluster-master
/opt/topcluster
711 /var/lib/topcluster-host
755 /var/lib/topcluster-images
topcluster
-- upgrade
restorecon -R /var/lib/topcluster-images /var/lib/topcluster-host
semodule --noreload --store targeted --priority 200 --install /usr/share/selinux/packages/topcluster.cil
systemctl try-restart topcluster-host
systemctl try-restart topcluster-master
# Ours
topcluster 20300101000000
topcluster-host 20300101000000
topcluster-master 20300101000000
topcluster-slurm 20300101000000
S.5....T.  c /etc/topcluster/host.toml
-- erase
semodule --noreload --store targeted --priority 200 --remove topcluster
systemctl disable --now topcluster-host
systemctl disable --now topcluster-master
etc/topcluster
etc/topcluster/host.toml.rpmsave
var/lib/topcluster-host
var/lib/topcluster-host/kept
var/lib/topcluster-images
";

#[test]
#[ignore = "long"]
fn with_rpm_an_upgrade_only_restarts_the_daemons_and_erasing_keeps_what_the_site_made() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    for (name, time) in [("old", "1700000000"), ("new", "1893456000")] {
        run(assemble(&directory.join(name)).env("SOURCE_DATE_EPOCH", time), b"").assert_code(0);
    }
    assert_eq!(in_scratch_root(directory, RPM_LIFE), RPM_EXPECTED);

    let rules = checkout("packaging/rpmlint.toml");
    sh(directory, &format!("rpmlint --strict --config '{}' new/*.rpm", rules.display()))
        .assert_code(0);
    assert_fit_el9(directory);
}

#[test]
#[ignore = "long"]
fn with_dpkg_the_configuration_is_made_once_and_goes_only_with_a_purge() {
    let directory = tempfile::tempdir().unwrap();
    run(&mut assemble(&directory.path().join("new")), b"").assert_code(0);
    let script = r#"
        cp new/*.deb root/run; : >root/var/lib/dpkg/triggers/File
        dpkg() { chroot root sh -c "dpkg $*" >&2; }
        dpkg --install '/run/*.deb'; ls root/etc/topcluster
        echo Ours >root/etc/topcluster/host.toml
        dpkg --install '/run/*.deb'; dpkg --remove topcluster-host; cat root/etc/topcluster/host.toml
        dpkg --purge topcluster{,-master,-host,-slurm}; find root/etc -path '*/topcluster/*'
    "#;
    assert_eq!(in_scratch_root(directory.path(), script), "host.toml\nmaster.toml\nOurs\n");
}

fn in_scratch_root(directory: &Path, script: &str) -> String {
    let mut private = Command::new("unshare");
    private.args(["--mount", "bash", "-eo", "pipefail", "-c", &[SCRATCH_ROOT, script].concat()]);
    run(private.current_dir(directory), b"").text()
}

/// Debian 12's C library is newer than EL9's, but what is built on it must use nothing that is.
fn assert_fit_el9(directory: &Path) {
    let needs = sh(directory, "rpm --query --package --requires new/*.rpm").text();
    assert!(needs.contains("libvirt.so.0()(64bit)") && needs.contains("libc.so.6(GLIBC_2.34)"));
    let minor = |line: &str| line.split_once("(GLIBC_2.")?.1.split(['.', ')']).next()?.parse().ok();
    if host_os() == "debian-12" {
        assert_eq!(needs.lines().filter_map(minor).max(), Some(34_u32), "{needs}");
    }
}
