//! `<Sizing>`.
#![cfg(test)]

use topcluster_jsdl::{JobDescription, ReadError, read};
use topcluster_model::Shape;
use topcluster_model::sizing::{Counts, Target};

/// `resources` begins on line 2.
fn job(spmd: &str, resources: &str) -> Result<JobDescription, ReadError> {
    let text = format!(
        "<JobDefinition><JobDescription><Application><SPMDApplication><Executable>x</Executable>\
         {spmd}</SPMDApplication></Application>\n<Resources>{resources}</Resources>\
         </JobDescription></JobDefinition>"
    );
    read(text.as_bytes()).map(|document| document.first().clone())
}

#[test]
fn ranges_of_cores_become_ranges_of_processes() {
    let job = job(
        "<ThreadsPerProcess>4</ThreadsPerProcess>",
        "<TotalResourceCount><Exact>2</Exact><LowerBoundedRange>8</LowerBoundedRange></TotalResourceCount>
         <IndividualCPUCount><UpperBoundedRange>18</UpperBoundedRange></IndividualCPUCount>
         <Sizing deadline=' 7200 '><Parameter name='n'> 4096.0 </Parameter></Sizing>",
    );
    let JobDescription { sizing, mut resources, unsupported, .. } = job.unwrap();
    let sizing = sizing.unwrap();
    let request = &sizing.request;
    assert_eq!((request.target, request.deadline), (Target::Cost, Some(7200.0)));
    assert_eq!(request.nodes, "2,8-".parse().unwrap());
    assert_eq!(request.per_node, "1-4".parse().unwrap());
    assert_eq!(request.processes, Counts::default());
    assert_eq!(sizing.parameters[0].value, ("n".into(), 4096.0));
    assert_eq!(unsupported, []);
    sizing.apply(&mut resources, 8, 3);
    assert_eq!(resources.shape.value, Shape::Nodes { nodes: 8, cores_each: 12 });
}

#[test]
fn total_memory_is_divided_among_the_chosen_nodes_and_a_nodes_own_is_kept() {
    for (element, expected) in [("TotalPhysicalMemory", 256), ("IndividualPhysicalMemory", 1024)] {
        let mut job = job("", &format!("<{element}>1073741824</{element}><Sizing/>")).unwrap();
        job.sizing.unwrap().apply(&mut job.resources, 4, 2);
        assert_eq!(job.resources.memory_mib.unwrap().value, expected);
    }
}

#[test]
fn a_mistake_is_reported_with_its_line_in_the_job() {
    for (sizing, line, expected) in [
        ("<Sizing target='speed'/>", 2, "time, efficiency or cost"),
        ("<Sizing deadline='2h'/>", 2, "a deadline in seconds"),
        ("<Sizing deadline='0'/>", 2, "a deadline in seconds"),
        ("<Sizing dedline='5'/>", 2, "the attribute target or deadline"),
        ("<Sizing>stencil.xml</Sizing>", 2, "<Parameter> or <metapl>"),
        ("<Sizing>\n<Parameter name='n'>1,5</Parameter></Sizing>", 3, "a number"),
        (
            "<Sizing><Parameter name='n'>1</Parameter>\n<Parameter name='n'>2</Parameter></Sizing>",
            3,
            "`n`",
        ),
    ] {
        let error = job("", sizing).unwrap_err();
        assert!(error.line == line && error.to_string().contains(expected), "{sizing}: {error:?}");
    }
    let fixed = job("<NumberOfProcesses>4</NumberOfProcesses>", "<Sizing/>").unwrap_err();
    assert!(fixed.to_string().contains("leave them empty"), "{fixed}");
}
