use std::time::UNIX_EPOCH;

use serde_json::Value;
use topcluster_integration_tests::{Jsdl, Sandbox, Shell, other_os, wait_until};

pub(crate) fn in_guest(script: &str) -> Jsdl {
    Jsdl::sh(script).in_direct_vm()
}

pub(crate) fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// The named fields of each item, as words: `host1 paused, host2 cold`.
pub(crate) fn summary(items: &Value, fields: &[&str]) -> String {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let words = |item: &Value| Vec::from_iter(fields.iter().map(|f| word(&item[f]))).join(" ");
    Vec::from_iter(items.as_array().unwrap().iter().map(words)).join(", ")
}

/// Runs a job of one VM, and gives the VM's name and how it was obtained.
#[track_caller]
pub(crate) fn obtain(user: &Shell, job: &Jsdl) -> String {
    summary(&user.submit(job).completed()["nodes"], &["name", "obtained"])
}

/// Waits until `cache` lists these names and states, and libvirt and the disk agree.
#[track_caller]
pub(crate) fn await_pool(site: &Sandbox, expected: &str) {
    let root = site.root();
    wait_until(expected, || summary(&root.json(&["cache"]), &["name", "state"]) == expected);
    let count = |word: &str| expected.matches(word).count();
    let real = format!("{} {} {}", count("paused"), count("saved"), count("-vm"));
    wait_until(&format!("{real} domains, saved states and disks"), || {
        let found = root.sh("echo $(virsh list --all --name | grep -c .) \
            $(find /var/lib/topcluster-host -name memory | wc -l) \
            $(find /var/lib/topcluster-host -name disk.qcow2 | wc -l)");
        found.trim() == real
    });
}

#[track_caller]
pub(crate) fn restart(site: &Sandbox, daemon: &str) {
    let greetings = || site.log("master").matches("connected").count();
    let before = greetings();
    site.kill(daemon);
    site.revive(daemon);
    match daemon {
        "libvirtd" => wait_until(daemon, || site.root().run(&["virsh", "list"]).code == Some(0)),
        _ => wait_until("the host to return", || greetings() > before),
    }
}

/// Changes a key of `[pool]`.
#[track_caller]
pub(crate) fn set_budget(site: &Sandbox, key: &str, value: &str) {
    let edit = format!("/^{key} =/d; s/^\\[pool\\]/&\\n{key} = {value}/");
    site.root().run(&["sed", "-i", &edit, "/etc/topcluster/master.toml"]).assert_code(0);
    restart(site, "master");
}

/// Images are common to all sandboxes, so the edited manifest covers the real one on host1 only.
#[track_caller]
pub(crate) fn edit_image(site: &Sandbox, key: &str, value: &str) {
    let offers = || site.log("host1-agent").matches("offering").count();
    let (before, image) = (offers(), other_os());
    site.root().on("host1").sh(&format!(
        "manifest=/var/lib/topcluster-images/{image}/manifest.toml copy=$(mktemp)
        sed 's/^{key} =.*/{key} = {value}/' $manifest >$copy
        mount --bind $copy $manifest"
    ));
    wait_until("the host to see the change", || offers() > before);
}
