//! What slurmdbd records, and the limits that it sets.

use topcluster_integration_tests::{Jsdl, Sandbox, wait_until};

use super::support::{Findings, reconfigure_slurm, restart_master};

/// In the sandbox's own network and `/run`, so both servers end with it.
const START_DATABASE: &str = r#"
mkdir -p /run/mysqld /run/mariadb
options='--no-defaults --user=root --datadir=/run/mariadb --innodb-log-file-size=8M'
mariadb-install-db $options --skip-test-db >/dev/null
setsid mariadbd $options --skip-networking --socket=/run/mysqld/mysqld.sock \
    </dev/null >/var/log/mariadb.log 2>&1 &
(umask 077; printf '%s\n' DbdHost=front SlurmUser=root StorageType=accounting_storage/mysql \
    StorageUser=root PidFile=/run/slurmdbd.pid >/etc/slurm/slurmdbd.conf)
printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=front \
    AccountingStorageEnforce=associations,limits,qos >>/etc/slurm/slurm.conf
until [ -S /run/mysqld/mysqld.sock ]; do kill -0 $!; sleep 0.05; done
setsid slurmdbd -D </dev/null >/var/log/slurmdbd.log 2>&1 &
until sacctmgr show cluster >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
sacctmgr -i add cluster sandbox
for account in general physics; do
    sacctmgr -i add account $account
    sacctmgr -i add user alice Account=$account MaxJobs=1
done
"#;

#[test]
fn only_the_hold_is_billed_and_an_inner_job_counts_against_no_limit_of_its_owners() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, root) = (site.alice(), site.root());
    reconfigure_slurm(&site, &["host1"], || drop(root.sh(START_DATABASE)));
    Findings::of(&site).follow(&site, "accounting");
    restart_master(&site);
    Findings::of(&site).assert_no_failure();

    let named = |job: Jsdl, name: &str| {
        job.description(&format!(
            "<JobIdentification><JobName>{name}</JobName><JobProject>physics</JobProject></JobIdentification>"
        ))
    };
    // While both of its jobs run, the owner's other account still has its one place.
    let script = "sbatch -p batch -A general -J probe -o /dev/null -D / --wrap true
        while squeue --noheader --name probe | grep -q .; do sleep 0.2; done; exit 7";
    let registered = alice.submit(&named(Jsdl::sh(script).in_vm("debian-12"), "in a guest"));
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
