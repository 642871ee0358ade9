//! What slurmdbd records, and the limits that it sets.

use topcluster_integration_tests::{Jsdl, Sandbox, wait_until};

use super::support::Findings;

#[test]
#[ignore = "long"]
fn only_the_placeholder_is_billed_and_an_inner_job_counts_against_no_limit_of_its_owners() {
    let site = Sandbox::up(&["--hosts", "1", "--realistic"]);
    let (alice, root) = (site.alice(), site.root());
    // The site starts out without an account for inner jobs, and `doctor` says how to make it.
    root.sh("sacctmgr -i modify user alice set MaxJobs=1
        sacctmgr -i delete account topcluster
        sacctmgr -i delete qos topcluster
        sed -i /^guest_account/d /etc/topcluster/master.toml");
    Findings::of(&site).follow(&site, "accounting");
    site.restart_master();
    Findings::of(&site).assert_no_failure();

    let named = |job: Jsdl, name: &str| {
        job.description(&format!(
            "<JobIdentification><JobName>{name}</JobName><JobProject>physics</JobProject></JobIdentification>"
        ))
    };
    // While both of its jobs run, the owner's other account still has its one place.
    let script = "sbatch -p batch -A general -J probe -o /dev/null -D / --wrap true
        while squeue --noheader --name probe | grep -q .; do sleep 0.2; done; exit 7";
    let registered = alice.submit(&named(Jsdl::sh(script).in_registered_vm(), "in a guest"));
    assert_eq!(registered.ended()["exit_code"], 7, "{}", registered.explanation());
    assert_eq!(alice.submit(&named(Jsdl::sh("exit 3"), "on a host")).ended()["exit_code"], 3);

    let records = || {
        root.sh("sacct --allusers --allocations --noheader --parsable2 --state=CD,F -S now-1hour -E now \
            --format=JobName,User,Account,Partition,ExitCode,AllocTRES")
    };
    // A job that ends before slurmdbd hears of its start has a nameless record at first.
    let is_whole = |line: &&str| !line.starts_with("allocation|");
    wait_until("four records", || records().lines().filter(is_whole).count() == 4);
    let records = records();
    let billed =
        records.lines().filter(|line| line.contains("billing=") && !line.starts_with("probe"));
    let billed: Vec<_> = billed.map(|line| line.rsplit_once('|').unwrap().0).collect();
    assert_eq!(
        billed,
        ["in a guest|alice|physics|batch|7:0", "on a host|alice|physics|batch|3:0"],
        "{records}"
    );
    assert!(records.contains("in a guest|alice|topcluster|virtual|"), "{records}");

    let elsewhere = alice.run(&["sbatch", "--account=topcluster", "--wrap=true"]);
    assert!(elsewhere.stderr.contains("Invalid account"), "{elsewhere:?}");
    site.assert_nothing_is_left();
}
