//! Debian's packages in VMs, which get them through the master.

use topcluster_integration_tests::{Jsdl, Sandbox, host_os, other_os};

use super::{installs, offer};

/// The start of human HBB's coding sequence, and of HBA1's.
const BETA_GLOBIN: &str =
    "ATGGTGCATCTGACTCCTGAGGAGAAGTCTGCCGTTACTGCCCTGTGGGGCAAGGTGAACGTGGATGAAGTTGGTGGTGAG";
const ALPHA_GLOBIN: &str =
    "ATGGTGCTGTCTCCTGCCGACAAGACCAACGTCAAGGCCGCCTGGGGTAAGGTCGGCGCGCACGCTGGCGAGTATGGTGCG";

#[test]
#[ignore = "long"]
fn mpich_compiles_a_program_and_runs_it_across_two_vms() {
    let (site, source) = (Sandbox::up(&[]), include_str!("sum.c"));
    let alice = site.alice();
    site.add_example_app("mpich/4");
    alice.write("sum.c", source);
    alice.write("finalize.c", include_str!("../../src/mpi/finalize.c"));
    alice.write("mpich.hosts", "mine");

    let script = "mpicc -o sum sum.c finalize.c; mpiexec -n 2 ./sum | sort";
    alice.write("sum.sh", format!("#!/bin/sh -e\n#SBATCH --nodes=2\n{script}"));
    let submit = ["submit", "sum.sh", "--app", "mpich", "--os", other_os()];
    let job = alice.job(&alice.json(&submit)["id"]);
    assert_eq!(installs(&job), ["mpich/4 built", "mpich/4 unpacked"]);
    let status = job.status();
    let mut names = [0, 1].map(|rank| status["nodes"][rank]["name"].as_str().unwrap());
    names.sort_unstable();
    assert_eq!(job.output(), names.map(|name| format!("{name} has 3\n")).concat());
    assert_eq!(alice.sh("cat mpich.hosts"), "mine");
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn blast_answers_a_query_in_a_vm() {
    let site = Sandbox::up(&["--hosts", "1"]);
    site.add_example_app("blast/2");
    let query = BETA_GLOBIN.replacen("CCTGAGGAG", "CCTGTGGAG", 1);
    let script = format!(
        "printf '>HBA1\\n{ALPHA_GLOBIN}\\n>HBB\\n{BETA_GLOBIN}\\n' > globins.fa
        printf '>sickle\\n{query}\\n' > query.fa
        blastn -query query.fa -subject globins.fa -outfmt '10 qseqid sseqid length mismatch'"
    );
    let job = site.alice().submit(&Jsdl::sh(&script).app("blast").in_direct_vm());
    assert_eq!(job.result(), "sickle,HBB,81,1\n");
    assert_eq!(job.status()["nodes"][0]["kind"], "virtual");
}

#[test]
#[ignore = "long"]
fn a_template_that_needs_root_gets_a_vm_unless_a_host_has_the_application() {
    let site = Sandbox::up(&["--host-spec", "cores=2", "--host-spec", "preinstalled=hello/1"]);
    let packages = "<import>apt</import>
        <properties><property name='apt.packages' value='hello'/></properties>";
    offer(&site, "hello", packages);
    let where_it_is = super::submit_on(&site, "host2", "hello", "true");
    assert!(installs(&where_it_is).is_empty());
    assert_eq!(where_it_is.status()["nodes"][0]["kind"], "physical");

    let elsewhere = Jsdl::sh("/usr/bin/hello").app("hello").host("host1").os(host_os());
    let elsewhere = site.alice().submit(&elsewhere);
    assert_eq!(elsewhere.result(), "Hello, world!\n");
    assert_eq!(elsewhere.status()["nodes"][0]["kind"], "virtual");
}
