use std::time::Duration;

use topcluster_jsdl::Located;
use topcluster_model::{NodeKind, Shape};

use crate::{accepted, assert_refused, document, job};

const NODES: &str = "TotalResourceCount";
const EACH: &str = "IndividualCPUCount";
const TOTAL: &str = "TotalCPUCount";
const MEMORY_EACH: &str = "IndividualPhysicalMemory";
const MEMORY_TOTAL: &str = "TotalPhysicalMemory";

/// One line for each. `4` is exact, `4..` and `..4` are bounds, and anything else is XML.
fn amounts(amounts: &[(&str, &str)]) -> String {
    let line = |(name, amount): &(&str, &str)| {
        let value = match amount.split_once("..") {
            Some(("", upper)) => format!("<UpperBoundedRange>{upper}</UpperBoundedRange>"),
            Some((lower, _)) => format!("<LowerBoundedRange>{lower}</LowerBoundedRange>"),
            None if amount.starts_with('<') => (*amount).to_owned(),
            None => format!("<Exact>{amount}</Exact>"),
        };
        format!("<{name}>{value}</{name}>\n")
    };
    amounts.iter().map(line).collect()
}

fn nodes(nodes: u32, cores_each: u32) -> Shape {
    Shape::Nodes { nodes, cores_each }
}

#[test]
fn counts_reduce_to_one_shape() {
    let between =
        "<Range><LowerBound exclusiveBound='true'>2</LowerBound><UpperBound>9</UpperBound></Range>";
    let bounded =
        "<UpperBoundedRange>8</UpperBoundedRange><LowerBoundedRange>2</LowerBoundedRange>";
    let cases: &[(&[(&str, &str)], Shape)] = &[
        (&[], nodes(1, 1)),
        (&[(EACH, " 4.000000 ")], nodes(1, 4)),
        (&[(NODES, "3")], nodes(3, 1)),
        (&[(TOTAL, "6")], Shape::Cores(6)),
        (&[(NODES, "2"), (EACH, "4")], nodes(2, 4)),
        (&[(TOTAL, "8"), (EACH, "4")], nodes(2, 4)),
        (&[(TOTAL, "8"), (NODES, "2")], nodes(2, 4)),
        (&[(TOTAL, "8"), (NODES, "2"), (EACH, "1..")], nodes(2, 4)),
        (&[(TOTAL, "10.."), (EACH, "4")], nodes(3, 4)),
        (&[(TOTAL, "10"), (NODES, "3..")], nodes(5, 2)),
        (&[(TOTAL, "..8"), (EACH, "..4")], nodes(2, 4)),
        (&[(TOTAL, "9"), (EACH, "<Exact>2</Exact><Exact>3</Exact>")], nodes(3, 3)),
        (&[(EACH, "0..")], nodes(1, 1)),
        (&[(EACH, "..INF")], nodes(1, 1)),
        (&[(EACH, between)], nodes(1, 3)),
        (&[(EACH, bounded)], nodes(1, 2)),
        (&[(EACH, "<Exact epsilon='0.1'>3.95</Exact>")], nodes(1, 4)),
    ];
    for (given, shape) in cases {
        assert_eq!(job("", &amounts(given)).resources.shape.value, *shape, "{given:?}");
    }
    assert_eq!(job("", "<TotalCPUCount>4</TotalCPUCount>").resources.shape.value, Shape::Cores(4));
}

#[test]
fn contradictions_name_their_elements() {
    let refused = |given, cause| assert_refused(&document("", &amounts(given), ""), 3, cause);
    refused(
        &[(TOTAL, "10"), (EACH, "4")],
        "<TotalCPUCount> (line 3) and <IndividualCPUCount> (line 4)",
    );
    refused(&[(TOTAL, "9"), (EACH, "4"), (NODES, "2")], "<TotalResourceCount> (line 5) contradict");
    refused(
        &[(MEMORY_EACH, "1e9"), (MEMORY_TOTAL, "4e9")],
        "<TotalPhysicalMemory> (line 4) contradict",
    );
}

#[test]
fn numbers_that_are_no_count_are_refused() {
    for (amount, cause) in [
        ("NaN", "a count"),
        ("-1", "a count"),
        ("1,5", "a count"),
        ("", "a count"),
        ("0", "no positive whole number"),
        ("2.5", "no positive whole number"),
        ("1e308", "limit of 1000000"),
        ("1000001..", "limit of 1000000"),
    ] {
        assert_refused(&document("", &amounts(&[(EACH, amount)]), ""), 3, cause);
    }
    let product = amounts(&[(EACH, "1000000"), (NODES, "1000000")]);
    assert_refused(&document("", &product, ""), 3, "limit of 1000000");
}

#[test]
fn memory_is_per_node_or_per_core_and_rounds_up() {
    let mib = |given| job("", &amounts(given)).resources.memory_mib.map(|memory| memory.value);
    assert_eq!(mib(&[(MEMORY_EACH, "1048577")]), Some(2));
    assert_eq!(mib(&[(MEMORY_EACH, "0..")]), None);
    assert_eq!(mib(&[(NODES, "2"), (EACH, "4"), (MEMORY_TOTAL, "2147483648")]), Some(1024));
    assert_eq!(mib(&[(TOTAL, "8"), (MEMORY_TOTAL, "2147483648")]), Some(256));
    assert_eq!(
        mib(&[(NODES, "2"), (MEMORY_EACH, "1e6.."), (MEMORY_TOTAL, "2147483648..")]),
        Some(1024)
    );
}

#[test]
fn memory_that_looks_like_megabytes_gets_a_warning() {
    let document = accepted(&document("", &amounts(&[(MEMORY_EACH, "512")]), ""));
    assert!(document.warnings[0].value.contains("counts bytes"));
}

#[test]
fn spmd_process_counts_give_the_shape() {
    let (all, per_host, threads) = ("NumberOfProcesses", "ProcessesPerHost", "ThreadsPerProcess");
    let spmd = |counts: &[(&str, u32)], resources: &[(&str, &str)]| {
        let counts: String =
            counts.iter().map(|(name, n)| format!("<{name}>{n}</{name}>")).collect();
        document(&counts, &amounts(resources), "").replace("POSIXApplication", "SPMDApplication")
    };
    let shape = |counts: &[_], given| accepted(&spmd(counts, given)).first().resources.shape.value;
    assert_eq!(shape(&[(all, 8)], &[]), Shape::Cores(8));
    assert_eq!(shape(&[(all, 7), (per_host, 4)], &[]), nodes(2, 4));
    assert_eq!(shape(&[(all, 8), (per_host, 4), (threads, 2)], &[]), nodes(2, 8));
    assert_eq!(shape(&[(all, 3), (threads, 2)], &[]), nodes(3, 2));
    assert_eq!(shape(&[(all, 8)], &[(EACH, "4")]), nodes(2, 4));
    assert_refused(&spmd(&[(all, 8)], &[(TOTAL, "4")]), 2, "contradict");
}

#[test]
fn wall_time_is_in_seconds() {
    let limit = |text| format!("<WallTimeLimit>{text}</WallTimeLimit>");
    let expected = Located { value: Duration::from_secs(90), line: 2 };
    assert_eq!(job(&limit("90.0"), "").resources.wall_time, Some(expected));
    for text in ["0", "-5", "01:00:00", "NaN", "1e308"] {
        assert_refused(&document(&limit(text), "", ""), 2, "seconds");
    }
}

#[test]
fn placement_requirements_are_read() {
    let resources = job(
        "",
        "<ExclusiveExecution> True </ExclusiveExecution>\
         <CandidateHosts><HostName>a</HostName><HostName> b </HostName></CandidateHosts>\
         <CPUArchitecture><CPUArchitectureName>x86</CPUArchitectureName></CPUArchitecture>\n\
         <OperatingSystem><OperatingSystemVersion>Debian-13</OperatingSystemVersion></OperatingSystem>",
    )
    .resources;
    assert!(resources.exclusive);
    assert_eq!(resources.hosts.unwrap().value, ["a", "b"]);
    assert_eq!(resources.architecture.unwrap().value, "x86_64");
    assert_eq!(resources.os, Some(Located { value: "debian-13".to_owned(), line: 4 }));
}

#[test]
fn our_extensions_are_read_in_resources_or_beside_them() {
    let ours =
        "<NodeKind NS>virtual</NodeKind><Queue NS>long</Queue><Rerunnable NS>false</Rerunnable>"
            .replace("NS", "xmlns='urn:topcluster:jsdl:1'");
    let beside = document("", "", "").replace("</Resources>", &format!("</Resources>{ours}"));
    for job in [&job("", &ours), accepted(&beside).first()] {
        assert_eq!(job.resources.node_kind.unwrap().value, NodeKind::Virtual);
        assert_eq!(job.queue.as_ref().unwrap().value, "long");
        assert!(!job.rerunnable);
        assert_eq!(job.unsupported, []);
    }
    assert!(job("", "").rerunnable);
    assert_refused(&document("", "<NodeKind>vm</NodeKind>", ""), 3, "physical or virtual");
}
