//! The tutorial works as printed.

use std::fs;

use topcluster_integration_tests::{Sandbox, checkout};

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
#[ignore = "long"]
fn the_tutorial_leads_from_a_tarball_to_a_running_job() {
    let page = fs::read_to_string(checkout("docs/admins/first-template.md")).unwrap();
    let site = Sandbox::up(&[]);
    // The blocks with `sudo` start and stop the sandbox.
    let typed: String = blocks(&page, "sh").filter(|block| !block.contains("sudo")).collect();
    let (top, scratch) = (checkout(""), site.dir().join("tmp"));
    let script =
        format!("exec 2>&1; cd {top:?}; mkdir {scratch:?}; export TMPDIR={scratch:?}\n{typed}");
    let output = site.root().sh(&script);
    for line in blocks(&page, "text").flat_map(str::lines) {
        assert!(output.contains(line), "`{line}` is not in:\n{output}");
    }
}
