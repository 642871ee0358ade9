//! What a script's own scheduler is asked for.

use serde_json::{Value, json};
use topcluster_jsdl::AsWritten;
use topcluster_model::setup::{OwnShape, Select};
use topcluster_model::{Per, Shape};

use crate::accepted;

fn as_written(directive: &str, mut overrides: Value) -> AsWritten {
    overrides["script"] = json!(format!("#!/bin/sh\n{directive}\ntrue\n"));
    let job = accepted(&overrides.to_string()).first().clone();
    assert_eq!(job.unsupported, [], "{directive}");
    job.resources.as_written.unwrap()
}

fn select(directive: &str, overrides: Value) -> (Select, AsWritten) {
    let own = as_written(directive, overrides);
    let OwnShape::Pbs(select) = own.shape.clone() else { panic!("{own:?}") };
    (select, own)
}

fn nodes(nodes: u32, cores_each: u32) -> Shape {
    Shape::Nodes { nodes, cores_each }
}

#[test]
fn slurm_gets_the_scripts_own_counts_and_no_host_that_could_serve_is_ruled_out() {
    for (options, words, likely, least_per_host, cores) in [
        ("-J a", "", nodes(1, 1), 1, 1),
        ("-N2 -n5", "--nodes=2 --ntasks=5", nodes(2, 3), 1, 5),
        ("-N1 -n5", "--nodes=1 --ntasks=5", nodes(1, 5), 5, 5),
        ("-N2 --exclusive", "--nodes=2", nodes(2, 1), 1, 2),
        ("-N1-4 -n16", "--nodes=1-4 --ntasks=16", nodes(1, 4), 1, 16),
        ("-n4 -c2", "--ntasks=4 --cpus-per-task=2", Shape::Cores(8), 2, 8),
        ("-n5 --ntasks-per-node=2", "--ntasks=5 --ntasks-per-node=2", nodes(3, 2), 1, 5),
        ("-N2 -n64 -O", "--nodes=2 --ntasks=64", nodes(2, 1), 1, 2),
        ("-N3 -w a", "--nodes=3 --nodelist=a", nodes(3, 1), 1, 3),
        ("-N1 -w a,b", "--nodes=1", nodes(1, 1), 1, 1),
    ] {
        let own = as_written(&format!("#SBATCH {options}"), json!({}));
        let words = OwnShape::Slurm(words.split_whitespace().map(Into::into).collect());
        let found = (own.shape, own.likely, own.open.least_per_host, own.cores);
        assert_eq!(found, (words, likely, least_per_host, cores), "{options}");
    }
}

#[test]
fn memory_keeps_the_unit_that_the_script_gave_it() {
    for (options, memory) in [
        ("#SBATCH -c4 --mem-per-cpu=1G", (Some(1024), Per::Cores(1))),
        ("#SBATCH -n8 --mem=4G", (Some(4096), Per::Node)),
        ("#PBS -l select=2:ncpus=3:mem=1gb", (Some(1024), Per::Cores(3))),
        ("#PBS -l nodes=2:ppn=4,pmem=1gb", (Some(4096), Per::Cores(4))),
    ] {
        let own = as_written(options, json!({}));
        assert_eq!((own.memory_mib, own.open.memory_per), memory, "{options}");
    }
}

#[test]
fn chunks_lie_where_the_script_places_them() {
    for (resources, chunks, place, likely) in [
        ("select=64:ncpus=1", (64, 1, None), "", Shape::Cores(64)),
        ("select=1:ncpus=36:mpiprocs=32", (1, 36, Some(32)), "", nodes(1, 36)),
        ("select=2:ncpus=4,place=scatter:excl", (2, 4, None), "scatter:excl", nodes(2, 4)),
        ("select=2:ncpus=4,place=pack", (2, 4, None), "pack", nodes(1, 8)),
        ("select=8:ngpus=1", (8, 1, None), "", Shape::Cores(8)),
        ("nodes=2:ppn=4", (2, 4, Some(4)), "scatter", nodes(2, 4)),
    ] {
        let (select, own) = select(&format!("#PBS -l {resources}"), json!({}));
        let found = ((select.count, select.cores, select.processes), &*select.place, own.likely);
        assert_eq!(found, (chunks, place, likely), "{resources}");
    }
}

#[test]
fn a_sites_own_resources_reach_pbs() {
    for (resources, name, value) in [
        ("select=1:ncpus=2:interconnect=any", "interconnect", "any"),
        ("nodes=1:ppn=2:fast", "fast", "True"),
    ] {
        let (select, _) = select(&format!("#PBS -l {resources}"), json!({}));
        assert_eq!(select.site_resources, [(name.into(), value.into())]);
    }
    let job = accepted("#PBS -l \"wd,storage='a,b'\"").first().clone();
    let words: Vec<_> = job.directives.into_iter().map(|it| it.value.words.join(" ")).collect();
    assert_eq!(words, ["-l wd", "-l storage='a,b'"]);
}

#[test]
fn options_of_the_command_line_replace_the_scripts_counts() {
    let own = as_written("#SBATCH -N1-4 -n8 -c2 --mem=0", json!({"nodes": 2, "memory_mib": 9}));
    let words = ["--nodes=2", "--ntasks=8", "--cpus-per-task=2"].map(Into::into);
    assert_eq!((own.shape, own.memory_mib), (OwnShape::Slurm(words.into()), Some(9)));
    assert_eq!(select("#PBS -l select=8:ncpus=4", json!({"nodes": 2})).1.likely, nodes(2, 4));
    assert_eq!(select("#PBS -l select=8:ncpus=4", json!({"cores": 3})).1.likely, Shape::Cores(3));
}
