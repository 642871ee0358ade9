//! The SELinux module, compiled into real policies. No kernel enforces them here.
//!
//! `$TOPCLUSTER_SELINUX` names a directory of compiled policies, such as an EL machine's
//! `/etc/selinux/targeted/policy`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use topcluster_integration_tests::checkout;

use super::support::sh;

const ACCESSES: &str = include_str!("accesses.txt");

#[test]
#[ignore = "needs TOPCLUSTER_SELINUX"]
fn with_the_module_each_selinux_policy_allows_what_vms_need() {
    let policies = fs::read_dir(std::env::var_os("TOPCLUSTER_SELINUX").unwrap()).unwrap();
    let policies = Vec::from_iter(policies.map(|entry| entry.unwrap().path()));
    assert!(!policies.is_empty());
    for policy in policies {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        fs::copy(&policy, directory.join("site")).unwrap();
        fs::copy(checkout("packaging/topcluster.cil"), directory.join("module.cil")).unwrap();
        sh(
            directory,
            "checkpolicy --binary --mls --cil --output site.cil site
            secilc --mls true --output policy --filecontext contexts site.cil module.cil",
        )
        .assert_code(0);

        for (path, wanted) in [
            ("/var/lib/topcluster-images/debian-13/disk.qcow2", "virt_content_t"),
            ("/var/lib/topcluster-host/vms/7/memory", "virt_image_t"),
        ] {
            let found = sh(directory, &format!("matchpathcon -n -f contexts {path}")).text();
            assert_eq!(found.trim(), format!("system_u:object_r:{wanted}:s0"));
        }
        assert_eq!(denials(directory), [""; 0], "{}", policy.display());
        for qemu in ["svirt_t", "svirt_tcg_t"] {
            for shared in ["virt_content_t", "virt_image_t"] {
                assert!(!allowed(directory, [qemu, shared, "file"]).contains("write"));
            }
        }
    }
}

fn denials(directory: &Path) -> Vec<String> {
    let is_modular =
        sh(directory, "seinfo policy --type virtqemud_t --flat").text().contains("virt");
    let table = ACCESSES.replace("LIBVIRT", if is_modular { "virtqemud_t" } else { "virtd_t" });
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines =
        lines.flat_map(|it| ["svirt_t", "svirt_tcg_t"].map(|qemu| it.replace("QEMU", qemu)));
    let is_denied = |line: &String| {
        let words = Vec::from_iter(line.split(' '));
        let target = if words[1] == "self" { words[0] } else { words[1] };
        let allowed = allowed(directory, [words[0], target, words[2]]);
        words[3..].iter().any(|permission| !allowed.contains(*permission))
    };
    BTreeSet::from_iter(lines).into_iter().filter(is_denied).collect()
}

/// The permissions that depend on no boolean.
fn allowed(directory: &Path, [source, target, class]: [&str; 3]) -> BTreeSet<String> {
    let rules =
        sh(directory, &format!("sesearch policy --allow -s {source} -t {target} -c {class}"));
    let rules = rules.text();
    let rules = rules.lines().filter_map(|rule| rule.strip_suffix(';'));
    rules.flat_map(|rule| rule.split(' ').skip(3)).map(String::from).collect()
}
