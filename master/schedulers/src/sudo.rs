//! Whether a master that is not root may act as the jobs' owners.

use topcluster_doctor::Report;

use crate::commands::Client;

pub(crate) async fn examine(client: &Client, programs: &[&str], report: &mut Report) {
    if nix::unistd::geteuid().is_root() {
        return report.ok("rights", "root can submit as each job's owner");
    }
    let user = crate::owner::own_name();
    let rules = tokio::process::Command::new("sudo").args(["-n", "-l"]).output().await;
    let rules =
        rules.map(|it| String::from_utf8_lossy(&it.stdout).into_owned()).unwrap_or_default();
    let paths: Vec<_> =
        programs.iter().map(|it| client.path_of(it).display().to_string()).collect();
    if rules.contains("NOPASSWD: ALL") || paths.iter().all(|path| rules.contains(path)) {
        return report.ok("rights", format!("`{user}` can act as each job's owner through sudo"));
    }
    report.fail(
        "rights",
        format!("`{user}` cannot run {} as the jobs' owners", programs.join(", ")),
        format!(
            "# In /etc/sudoers.d/topcluster:
            Defaults:{user} env_keep += {}
            {user} ALL=(ALL,!root) NOPASSWD: {}",
            client.commands.configuration,
            paths.join(", ")
        ),
    );
}
