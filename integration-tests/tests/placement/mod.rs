//! Latency groups that the agents find, and where parallel jobs then go.

mod two_groups;

use topcluster_integration_tests::{Job, Jsdl, Sandbox, wait_until};
use two_groups::{DELAY_MS, across_the_link, await_groups, milliseconds, names, ping_pong};

fn hosts(job: &Job) -> String {
    names(&job.completed()["nodes"], |node| node["host"].as_str()).join(" ")
}

#[test]
#[ignore = "long"]
fn agents_find_two_groups_and_parallel_jobs_stay_within_one() {
    let site = two_groups::up();
    an_mpi_job_never_crosses_the_link_unless_it_must(&site);
    a_communication_heavy_job_waits_for_a_group(&site);
    site.assert_nothing_is_left();
    the_groups_outlive_the_master_without_the_agents(&site);
    slurm_reads_the_groups_as_switches(&site);
}

fn an_mpi_job_never_crosses_the_link_unless_it_must(site: &Sandbox) {
    let across = site.alice().submit(&across_the_link(ping_pong()));
    assert!(milliseconds(&across.result()).0 >= 2.0 * DELAY_MS);
    assert!(across.explanation().contains("Its hosts lie in 2 latency groups"));

    let inside = site.alice().submit(&ping_pong());
    assert!(["host1 host3", "host2 host4"].contains(&&*hosts(&inside)), "{}", inside.explanation());
    // No message that crosses the link can come back so soon, however idle the machine.
    assert!(milliseconds(&inside.output()).0 < 2.0 * DELAY_MS);
    let explanation = inside.explanation();
    assert!(explanation.contains("It preferred the latency group of host"), "{explanation}");
}

fn a_communication_heavy_job_waits_for_a_group(site: &Sandbox) {
    let alice = site.alice();
    let blockers =
        ["host3", "host4"].map(|it| alice.submit(&Jsdl::sh("sleep 600").cores(2).host(it)));
    blockers.iter().for_each(|job| drop(job.running()));
    let heavy = "<topcluster:CommunicationHeavy>true</topcluster:CommunicationHeavy>";
    let waiting = alice.submit(&Jsdl::sh("true").nodes(2).resource(heavy));
    wait_until("Slurm to leave it pending", || {
        waiting.explanation().contains("waiting in the scheduler: Resources")
    });
    assert!(waiting.explanation().contains("It is communication-heavy, so it waits for"));
    blockers[0].cancel();
    assert_eq!(hosts(&waiting), "host1 host3");
    blockers[1].cancel();
}

fn the_groups_outlive_the_master_without_the_agents(site: &Sandbox) {
    (1..=4).for_each(|host| site.kill(&format!("host{host}-agent")));
    site.kill("master");
    site.revive("master");
    await_groups(site);
    let groups = site.alice().json(&["groups"])["groups"].take();
    assert!(groups[0]["power"].as_f64() > Some(0.0), "{groups}");
    let trial = site.alice().json(&["groups", "--threshold", "1000"]);
    assert_eq!(trial["groups"].as_array().unwrap().len(), 1);
}

fn slurm_reads_the_groups_as_switches(site: &Sandbox) {
    let root = site.root();
    site.kill("slurmctld");
    root.sh("topcluster groups --topology > /etc/slurm/topology.conf
        echo TopologyPlugin=topology/tree >> /etc/slurm/slurm.conf");
    site.revive("slurmctld");
    wait_until("Slurm's switches", || {
        let switches = root.run(&["scontrol", "show", "topology"]).stdout;
        ["Nodes=host1,host3", "Nodes=host2,host4", "Switches=group[1-2]"]
            .iter()
            .all(|it| switches.contains(it))
    });
}
