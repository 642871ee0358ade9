//! Unmodified MPI libraries and workflow tools, installed in a home as researchers install them.

use std::process::Command;

use topcluster_integration_tests::{Sandbox, checkout, conda_environment, other_os, run};

use super::support::{Batch, in_vm};

/// Copies an environment into alice's home.
fn install(site: &Sandbox, name: &str, from_conda: &str, from_pypi: &str) {
    let prefix = conda_environment(name, &format!("/home/alice/{name}"), from_conda, from_pypi);
    let script = format!(r#"cp -a "$1" "$2/home/alice"; chmod -R a+rX "$2/home/alice/{name}""#);
    run(Command::new("sh").args(["-ec", &script, "sh"]).args([&prefix, site.dir()]), b"")
        .assert_code(0);
}

#[test]
#[ignore = "long, and needs micromamba"]
fn mpich_and_open_mpi_from_conda_run_under_srun_across_two_vms() {
    let site = Sandbox::up(&["--realistic"]);
    let alice = site.alice();
    alice.write(
        "ring.c",
        std::fs::read(checkout("integration-tests/tests/adoption/ring.c")).unwrap(),
    );
    for (library, interface) in [("mpich", "pmi2"), ("openmpi", "pmix")] {
        install(&site, library, library, "");
        alice.sh(&format!(
            "cc -o ring-{library} ring.c -I{library}/include -L{library}/lib -lmpi -Wl,-rpath,$HOME/{library}/lib"
        ));
        let script = format!(
            "#SBATCH -N2 -n4 --mem=1500 {}\nsrun --mpi={interface} ./ring-{library} >ring.out",
            in_vm()
        );
        let expected = "4 ranks on 2 nodes, sum 6, token 4\n";
        Batch::submit(&alice, "", &script).result();
        assert_eq!(alice.sh("cat ring.out; rm ring.out"), expected, "{library}");
        alice.submit_script(&script, &[]).completed();
        assert_eq!(alice.sh("cat ring.out; rm ring.out"), expected, "{library}");
    }
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long, and needs micromamba"]
fn snakemake_submitit_and_dask_on_a_python_from_conda_need_only_the_variable() {
    let site = Sandbox::up(&["--realistic"]);
    let (alice, other) = (site.alice(), other_os());
    install(
        &site,
        "python",
        "python=3.12 pip",
        "snakemake snakemake-executor-plugin-slurm submitit dask-jobqueue",
    );
    for name in ["Snakefile", "with_submitit.py", "with_dask.py"] {
        alice.write(name, std::fs::read(checkout(&format!("examples/tools/{name}"))).unwrap());
    }
    // A machine may name its own processor for NumPy, whose instructions an emulated guest lacks.
    // Dask gives a worker a minute to start, which is too little for emulation beside other tests.
    let python = |words: &str| {
        alice.sh(&format!(
            "unset OPENBLAS_CORETYPE; export DASK_JOBQUEUE__SLURM__DEATH_TIMEOUT=600
            PATH=$HOME/python/bin:$PATH TOPCLUSTER_OS={other} python {words}"
        ))
    };
    let expected = format!("17984 primes below 200000, counted on {other}\n");
    assert_eq!(python("with_submitit.py"), expected);
    assert_eq!(python("with_dask.py"), expected);
    assert_eq!(python("-m snakemake --executor slurm --jobs 2 >&2; cat total.txt"), expected);
    site.assert_nothing_is_left();
}
