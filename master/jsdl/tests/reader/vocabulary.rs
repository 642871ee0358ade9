use crate::{accepted, assert_refused, document, job};

#[test]
fn no_requirement_is_ignored_silently() {
    let windows = "<OperatingSystem><OperatingSystemType><OperatingSystemName>WINNT\
                   </OperatingSystemName></OperatingSystemType></OperatingSystem>";
    for (program, resources, line, sentence) in [
        ("<PipeSizeLimit>1</PipeSizeLimit>", "", 2, "<PipeSizeLimit> is not supported"),
        ("<Output filesystemName='WORK'>o</Output>", "", 2, "no <FileSystem> is named"),
        ("<Argumnet>a</Argumnet>", "", 2, "did you mean <Argument>?"),
        ("<Argument>a<b/></Argument>", "", 2, "takes only text"),
        ("<Argument xmlns='urn:x'>a</Argument>", "", 2, "not JSDL's"),
        ("<TotalCPUCount>2</TotalCPUCount>", "", 2, "belongs in <Resources>"),
        ("", "<FileSystem name='WORK'/>", 3, "needs a <MountPoint>"),
        ("", "<IndividualCPUSpeed><Exact>1</Exact></IndividualCPUSpeed>", 3, "not supported"),
        ("", "<totalcpucount/>", 3, "did you mean <TotalCPUCount>?"),
        ("", "<OperatingSystem>debian-13</OperatingSystem>", 3, "it takes elements"),
        ("", windows, 3, "\"WINNT\" is not supported"),
    ] {
        let unsupported = job(program, resources).unsupported;
        assert_eq!(unsupported.len(), 1, "{unsupported:?}");
        assert!(unsupported[0].value.contains(sentence), "{unsupported:?}");
        assert_eq!(unsupported[0].line, line, "{unsupported:?}");
    }
}

#[test]
fn a_vendor_element_is_only_a_warning() {
    let document = accepted(&document("", "<Gpus xmlns='urn:vendor'><N>2</N></Gpus>", ""));
    assert_eq!(document.first().unsupported, []);
    assert_eq!(document.warnings.len(), 1);
    assert_eq!(document.warnings[0].line, 3);
    assert!(document.warnings[0].value.contains("<Gpus> is an extension from \"urn:vendor\""));
}

#[test]
fn a_misspelling_that_leaves_nothing_to_run_is_the_cause_given() {
    let text = document("", "", "").replace("Executable", "Exectuable");
    assert_refused(&text, 2, "did you mean <Executable>?");
}

#[test]
fn near_miss_namespaces_give_the_same_job() {
    let text = document("<Argument>a</Argument>", "", "");
    let in_namespace = |uri| text.replace("http://schemas.ggf.org/jsdl/2005/11/jsdl", uri);
    for uri in ["", "https://schemas.ogf.org/jsdl/2005/11/jsdl/", "http://www.gridforum.org/JSDL"] {
        assert_eq!(accepted(&in_namespace(uri)).first(), accepted(&text).first());
    }
    assert_refused(&in_namespace("urn:other"), 1, "is not JSDL's");
}

#[test]
fn a_flood_of_notes_is_cut_short() {
    let unsupported = job(&"<Nonsense/>".repeat(5000), "").unsupported;
    assert_eq!(unsupported.len(), 101);
    assert!(unsupported[100].value.contains("only 100 are listed"));
}
