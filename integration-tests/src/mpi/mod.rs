//! MPI programs for jobs to run.

use std::process::Command;

use crate::process::{checkout, run};

/// Compiles a C file of the checkout with this machine's MPICH.
#[track_caller]
pub fn mpi_program(source: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("program");
    let sources = [source, "integration-tests/src/mpi/finalize.c"].map(checkout);
    run(Command::new("mpicc.mpich").args(["-O2", "-o"]).arg(&program).args(sources), b"")
        .assert_code(0);
    std::fs::read(program).unwrap()
}
