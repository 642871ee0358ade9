use topcluster_integration_tests::{Sandbox, Shell, image_of_tree, tree_with, wait_until};

/// Runs a script as root in alice's home, and gives her what it makes.
#[track_caller]
pub(super) fn make(site: &Sandbox, script: &str) -> String {
    site.root().sh(&format!("cd /home/alice; {script}\nchown alice: $(find . -maxdepth 1 -type f)"))
}

/// Returns the option that names an archive of busybox and these programs, which all may read.
#[track_caller]
pub(super) fn archive_with(site: &Sandbox, programs: &[&str]) -> &'static str {
    let image = image_of_tree("oci-archive:tools.tar", "");
    make(site, &format!("{}\n{image}; chmod 644 tools.tar", tree_with(programs)));
    "--image=oci-archive:/home/alice/tools.tar"
}

/// Starts a server, and returns when it listens.
#[track_caller]
pub(super) fn serve(shell: &Shell, port: u16, command: &str) {
    shell.sh(&format!("{command} </dev/null >>/home/alice/$(hostname)-{port}.log 2>&1 &"));
    wait_until("a server", || !shell.sh(&format!("ss -Hltn sport = {port}")).is_empty());
}
