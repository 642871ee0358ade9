//! Jobs that name several applications, from templates and from admins.

use serde_json::json;
use topcluster_addl::Bundle;
use topcluster_control::Command;

use crate::fixtures::*;
use crate::harness::Harness;

/// It has a host for each list of preinstalled applications.
fn site(preinstalled: &[&[&str]]) -> Harness {
    let hosts = preinstalled.iter().map(|labels| {
        let mut host = host(1);
        host.facts.preinstalled = labels.iter().map(|label| (*label).into()).collect();
        host
    });
    let mut site = Harness::new(config(), hosts);
    for (name, require) in [("gcc", ""), ("lib", ""), ("a", "lib"), ("b", "lib"), ("c", "gcc")] {
        let action = "<action name='deploy'><run>true</run></action>";
        let text = format!("<top name='{name}' version='1' require='{require}'>{action}</top>");
        site.tell(Command::AddApplication(Box::new(Bundle::of_text(name, &text).unwrap())));
    }
    site
}

fn naming(labels: &str) -> String {
    json!({"executable": "true", "application": labels}).to_string()
}

#[test]
fn a_host_installs_once_what_the_applications_that_it_lacks_require() {
    for (preinstalled, named, installed, shown) in [
        (&[][..], "b,a", "lib/1 b/1 a/1", "b/1 a/1"),
        (&[], "a,lib", "lib/1 a/1", "lib/1 a/1"),
        (&["a/1"], "a,c", "gcc/1 c/1", "a/1 c/1"),
        (&["a/1"], "a,b", "lib/1 b/1", "a/1 b/1"),
        (&["a/1"], "a,lib", "lib/1", "lib/1 a/1"),
        (&["lib/1"], "lib,a", "lib/1 a/1", "lib/1 a/1"),
        (&["own/2"], "own,a,own/2", "lib/1 a/1", "a/1 own/2"),
        (&["gcc/9"], "gcc,gcc/9", "", "gcc/9"),
    ] {
        let mut site = site(&[preinstalled]);
        let id = site.send(&naming(named));
        site.succeed(id);
        let status = site.control().status(&site.entry(id));
        let found = Vec::from_iter(status.nodes[0].installed.iter().map(|it| &*it.application));
        assert_eq!(found.join(" "), installed, "{named}");
        assert_eq!(status.applications.join(" "), shown, "{named}");
    }
}

#[test]
fn applications_that_no_node_can_have_together_are_refused_with_the_cause() {
    let mut site = site(&[&["gcc/9", "x/1"], &["x/2", "y/1"]]);
    for (named, cause) in [
        ("c,gcc/9", "cannot have both gcc/9 and gcc/1"),
        ("x/1,x/2", "cannot have both x/2 and x/1"),
        ("x/1,y", "each of x/1, y/1 can be had, but no host or image can have them all"),
        ("a,z", "there is no application `z`"),
    ] {
        let message = site.try_send("alice", &naming(named)).unwrap_err().to_string();
        assert!(message.contains(cause), "{named}: {message}");
    }
}
