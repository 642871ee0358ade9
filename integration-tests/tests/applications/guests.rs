//! Debian's packages in VMs, which get them through the master.

use topcluster_integration_tests::{Jsdl, Sandbox, host_os, mpi_program};

use super::{installs, offer};

/// The start of human HBB's coding sequence, and of HBA1's.
const BETA_GLOBIN: &str =
    "ATGGTGCATCTGACTCCTGAGGAGAAGTCTGCCGTTACTGCCCTGTGGGGCAAGGTGAACGTGGATGAAGTTGGTGGTGAG";
const ALPHA_GLOBIN: &str =
    "ATGGTGCTGTCTCCTGCCGACAAGACCAACGTCAAGGCCGCCTGGGGTAAGGTCGGCGCGCACGCTGGCGAGTATGGTGCG";

#[test]
#[ignore = "long"]
fn mpich_runs_a_program_across_two_vms() {
    let site = Sandbox::up(&[]);
    site.add_example_app("mpich/4");
    let sum = mpi_program("integration-tests/tests/applications/sum.c");
    std::fs::write(site.dir().join("sum"), sum).unwrap();
    let program = "
        <properties><property name='software.require' value='mpich >= 4'/></properties>
        <action name='deploy'><fetch url='sum' to='${prefix}/bin/sum'/><run>chmod +x ${prefix}/bin/sum</run></action>";
    offer(&site, "sum", program);

    let script = "cat mpich.hosts; mpiexec -f mpich.hosts -n 2 sum | sort
        $TOPCLUSTER_RSH $(tail -1 mpich.hosts) 'test ! -e mpich.hosts'";
    let job = site.alice().submit(&Jsdl::sh(script).app("sum").in_direct_vm().nodes(2));
    let expected = ["mpich/4 built", "mpich/4 unpacked", "sum/1 built", "sum/1 unpacked"];
    assert_eq!(installs(&job), expected);
    let status = job.status();
    let mut names = [0, 1].map(|rank| status["nodes"][rank]["name"].as_str().unwrap());
    let listed = names.map(|name| format!("{name}\n")).concat();
    names.sort_unstable();
    assert_eq!(job.output(), listed + &names.map(|name| format!("{name} has 3\n")).concat());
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
