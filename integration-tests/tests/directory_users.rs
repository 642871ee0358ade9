//! Users and groups that only a module of NSS knows, as with LDAP or SSSD.

use topcluster_integration_tests::{Jsdl, Sandbox};

/// As Active Directory has them: large ids, a domain, and spaces.
const USER: &str = "carol.x@site";
const PASSWD: &str = "carol.x@site:x:1500061001:1500000513::/home/carol:/bin/sh";
const PROJECTS: u32 = 40;

fn add_directory(site: &Sandbox) {
    let project = |n| format!("project {n}:x:{}:other,{USER}\n", 1_500_001_000 + n);
    let groups =
        "domain users:x:1500000513:\n".to_owned() + &String::from_iter((1..=PROJECTS).map(project));
    for node in [site.root(), site.root().on("host1")] {
        node.sh("mount -t tmpfs -o mode=755 directory /var/lib/extrausers");
        node.write("/var/lib/extrausers/passwd", format!("{PASSWD}\n"));
        node.write("/var/lib/extrausers/group", &groups);
    }
    site.root().sh(&format!(
        "sed -i -E 's/^(passwd|group):.*/\\1: files extrausers/' /etc/nsswitch.conf
        install -d -m 700 -o {USER} /home/carol
        ! grep carol /etc/passwd /etc/group"
    ));
}

#[test]
fn a_directorys_user_has_the_same_name_and_groups_on_hosts_and_in_guests() {
    let site = Sandbox::up(&["--hosts", "1"]);
    add_directory(&site);
    site.add_example_app("greeter/1.0");
    let carol = site.user(USER);
    let script = format!(
        "id; echo $USER $HOME; file=$(mktemp); chgrp 'project {PROJECTS}' $file; stat -c %U:%G $file"
    );
    let expected = carol.sh(&script);
    assert_eq!(expected.matches("(project ").count(), PROJECTS as usize, "{expected}");

    let job = Jsdl::sh(&script).app("greeter");
    for (document, kind) in [
        (job.clone(), "physical"),
        (job.clone().in_direct_vm(), "virtual"),
        // Slurm starts this one, in a guest that has joined it.
        (job.in_registered_vm(), "virtual"),
    ] {
        let job = carol.submit(&document);
        assert_eq!(job.result(), expected, "{document}");
        assert_eq!(job.status()["nodes"][0]["kind"], kind);
    }
    site.assert_nothing_is_left();
}
