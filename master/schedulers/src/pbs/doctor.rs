//! What a PBS server lacks, with the `qmgr` lines that would give it.

use std::path::Path;

use topcluster_doctor::Report;

use super::inventory::PbsInventory;
use super::records::{self, Record};
use super::settings::PbsSettings;
use super::{client, conf, enrolment};
use crate::commands::Client;
use crate::error::Result;
use crate::{owner, sudo};

/// Each limit would count a job twice: as a placeholder and as an inner job.
const RUN_LIMITS: [&str; 6] =
    ["max_run", "max_run_res.", "max_queued", "max_user_run", "max_user_res.", "max_group_run"];

/// Fails if the server cannot be asked.
pub(super) async fn examine(
    client: &Client,
    settings: &PbsSettings,
    report: &mut Report,
) -> Result<()> {
    let server = client::server(client).await?;
    report.ok("scheduler", format!("PBS {} on {}", server.get("pbs_version"), server.name));
    scheduling(&server, &list(client, "sched", "Sched ").await?, report);
    queues(&client::queues(client).await?, &client::nodes(client).await?, settings, report);
    sudo::examine(client, &["qsub"], report).await;
    manager(&server, report);
    host_sets(&list(client, "resource", "Resource ").await?, settings, report);
    if !settings.register_guests {
        let how = "# In master.toml, under [scheduler]:\nregister_guests = true";
        report.off("guests", "none join PBS, so `registered` images run `direct`", how);
        return Ok(());
    }
    guests(&server, settings, report);
    hooks(&list(client, "hook", "Hook ").await?, report);
    report.otherwise_ok("guests", "can join PBS");
    Ok(())
}

/// The list is empty if there are no such objects, or if the master may not see them.
async fn list(client: &Client, kind: &str, heading: &str) -> Result<Vec<Record>> {
    let answer = client.call("qmgr").args(["-c", &format!("list {kind}")]).answer().await?;
    Ok(records::parse(&answer.output, heading))
}

fn qmgr(command: &str) -> String {
    format!("qmgr -c '{command}'")
}

fn scheduling(server: &Record, schedulers: &[Record], report: &mut Report) {
    if !server.is("scheduling", "True") {
        report.fail("scheduling", "is turned off", qmgr("set server scheduling = True"));
    }
    if schedulers.iter().any(|it| it.name == "default" && it.is("state", "down")) {
        report.fail("scheduling", "pbs_sched is down", "# On the server:\nsystemctl start pbs");
    }
    report.otherwise_ok("scheduling", "is on");
    match server.is("job_history_enable", "True") {
        true => report.ok("history", "finished jobs are kept"),
        false => report.warn(
            "history",
            "is off, so a placeholder that PBS ends at a limit looks lost, and its job runs again",
            qmgr("set server job_history_enable = True"),
        ),
    }
}

fn queues(all: &[Record], nodes: &[Record], settings: &PbsSettings, report: &mut Report) {
    let hosts = match PbsInventory::new(all, nodes, &settings.queues) {
        Ok(inventory) => inventory.listing().hosts,
        Err(error) => return report.fail("queues", error, "# Correct `queues` in master.toml"),
    };
    for queue @ Record { name, .. } in all.iter().filter(|it| settings.queues.contains(&it.name)) {
        for state in ["enabled", "started"].into_iter().filter(|it| !queue.is(it, "True")) {
            let fix = qmgr(&format!("set queue {name} {state} = True"));
            report.fail("queues", format!("`{name}` is not {state}"), fix);
        }
        if !queue.is("queue_type", "Execution") || queue.is("from_route_only", "True") {
            let fix =
                "# In `queues` of master.toml, list execution queues that users can submit to";
            report.fail("queues", format!("`{name}` runs no job that is submitted to it"), fix);
        } else if !hosts.iter().any(|host| host.queues.contains(name)) {
            report.fail("queues", format!("`{name}` has no host"), qmgr("create node HOST"));
        }
    }
    let names = settings.queues.join(", ");
    report.otherwise_ok("queues", format!("{names}, on {} hosts", hosts.len()));
}

/// Only a manager may alter and delete others' jobs, and create nodes.
fn manager(server: &Record, report: &mut Report) {
    let user = owner::own_name();
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    if !is_manager(server, &user, &host) {
        let fix = qmgr(&format!("set server managers += {user}@{host}"));
        report.fail("rights", format!("{user}@{host} is not a manager of PBS"), fix);
    }
}

/// PBS compares full names, of which this machine may know only the first label.
fn is_manager(server: &Record, user: &str, host: &str) -> bool {
    let label = |name: &str| name.split('.').next().unwrap_or(name).to_lowercase();
    let is_here = |name: &str| name.starts_with('*') || label(name) == label(host);
    let mut managers = server.get("managers").split(',').filter_map(|it| it.trim().split_once('@'));
    (user == "root" && is_here(server.get("server_host")))
        || managers.any(|(name, place)| name == user && is_here(place))
}

fn host_sets(resources: &[Record], settings: &PbsSettings, report: &mut Report) {
    let name = settings.host_set_resource.as_deref().unwrap_or("topcluster");
    let create = qmgr(&format!("create resource {name} type=string_array,flag=h"));
    let home = conf::value(&settings.conf, "PBS_HOME").unwrap_or("PBS_HOME".into());
    let config = Path::new(&home).join("sched_priv/sched_config");
    let heed = format!(
        "# On the server:
        sed -i '/^resources:/s/\"$/, {name}\"/' {}
        kill -HUP $(cat {home}/sched_priv/sched.lock)",
        config.display()
    );
    if settings.host_set_resource.is_none() {
        return report.off(
            "host sets",
            "a placeholder that only some hosts suit names its hosts, and is moved to others with room",
            format!("{create}\n{heed}\n# In master.toml, under [scheduler]:\nhost_set_resource = \"{name}\""),
        );
    }
    match resources.iter().find(|resource| resource.name == name) {
        Some(it) if it.is("type", "string_array") && it.get("flag").contains('h') => {}
        Some(_) => report.fail(
            "host sets",
            format!("`{name}` is not a string_array of hosts"),
            "# Give `host_set_resource` in master.toml a name that PBS does not have yet",
        ),
        None => report.fail("host sets", format!("PBS has no resource `{name}`"), create),
    }
    let heeds = |text: &str| {
        let lists = text.lines().filter_map(|line| line.trim().strip_prefix("resources:"));
        lists.flat_map(|list| list.split(['"', ',', ' '])).any(|listed| listed == name)
    };
    let harm = "so placeholders would start on hosts that do not suit them";
    match std::fs::read(&config).map(|bytes| heeds(&String::from_utf8_lossy(&bytes))) {
        Ok(true) => report.otherwise_ok("host sets", format!("are values of `{name}`")),
        Ok(false) => {
            report.fail("host sets", format!("the scheduler ignores `{name}`, {harm}"), heed)
        }
        Err(error) => report.warn(
            "host sets",
            format!("cannot read {} ({error}): it may ignore `{name}`, {harm}", config.display()),
            heed,
        ),
    }
}

fn guests(server: &Record, settings: &PbsSettings, report: &mut Report) {
    let without = "# Or let every image run `direct`. In master.toml:\nregister_guests = false";
    if let Err(error) = enrolment::build(&settings.conf, [0; 4].into()) {
        let conf = settings.conf.display();
        report.fail("guests", error, format!("# Change that in {conf}\n{without}"));
    }
    let move_to_queues = |setting: &str| {
        let unset = qmgr(&format!("unset server {setting}"));
        format!("# Set it on each of your queues instead, then:\n{unset}")
    };
    for (resource, _) in server.resources("default_chunk").filter(|(name, _)| *name != "ncpus") {
        let detail = format!("every chunk asks for `{resource}`, which a guest may lack");
        report.warn("guests", detail, move_to_queues(&format!("default_chunk.{resource}")));
    }
    let is_limit = |name: &&String| {
        RUN_LIMITS
            .iter()
            .any(|limit| name == limit || (limit.ends_with('.') && name.starts_with(limit)))
    };
    for limit in server.attributes.keys().filter(is_limit) {
        report.warn(
            "guests",
            format!("the server's `{limit}` counts an inner job as well as its placeholder, and can keep it from starting"),
            move_to_queues(limit),
        );
    }
}

fn hooks(hooks: &[Record], report: &mut Report) {
    let on_moms = |hook: &&Record| hook.is("enabled", "true") && hook.get("event").contains("exec");
    for Record { name, .. } in hooks.iter().filter(on_moms) {
        report.warn(
            "guests",
            format!(
                "the hook `{name}` also runs in guests, which lack your hosts' files and cgroups"
            ),
            "# Have it accept at once where /etc/pbs.conf has a PBS_HOME under /run",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manager_is_root_on_the_server_or_listed_for_this_host() {
        let text = "head\n  server_host = head.site\n  managers = svc@Login.site,ops@*.site";
        let server = &records::parse(text, "")[0];
        for (user, host) in [("root", "head"), ("svc", "login"), ("ops", "any")] {
            assert!(is_manager(server, user, host), "{user}");
        }
        for (user, host) in [("root", "login"), ("svc", "head")] {
            assert!(!is_manager(server, user, host), "{user}");
        }
    }
}
