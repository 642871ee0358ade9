use crate::{accepted, assert_refused, document};

const PROGRAM: &str = "<Argument>é-NN-MM</Argument><Argument>b</Argument>\
                       <Environment name='A'>1</Environment><Environment name='B'>2</Environment>";
const FIRST: &str = "//posix:Argument[1]";
const SECOND: &str = "//posix:Argument[2]";

pub(crate) fn assign(path: &str, function: &str) -> String {
    format!("<Assignment><DocumentNode><Match>{path}</Match></DocumentNode>{function}</Assignment>")
}

fn values(values: &[&str]) -> String {
    format!("<Values><Value>{}</Value></Values>", values.join("</Value><Value>"))
}

/// The sweep is on line 4.
fn swept(content: &str) -> String {
    document(PROGRAM, "", &format!("<Sweep>{content}</Sweep>"))
}

fn arguments(content: &str) -> Vec<String> {
    let document = accepted(&swept(content));
    assert!(document.is_array());
    assert_eq!(document.job(0).as_ref(), Ok(document.first()));
    assert!(document.job(document.job_count()).is_err());
    let arguments = |index| document.job(index).unwrap().command.arguments.join(" ");
    (0..document.job_count()).map(arguments).collect()
}

#[test]
fn a_plain_job_is_one_job() {
    let document = accepted(&document("", "", ""));
    assert!(!document.is_array());
    assert_eq!(document.job_count(), 1);
    assert_eq!(document.job(0).as_ref(), Ok(document.first()));
}

#[test]
fn assignments_of_one_sweep_advance_together() {
    let first = assign(FIRST, &values(&["p", " q"]));
    assert_eq!(
        arguments(&(first.clone() + &assign(SECOND, &values(&["1", "2"])))),
        ["p 1", " q 2"]
    );
    assert_refused(&swept(&(first + &assign(SECOND, &values(&["1"])))), 4, "have 2 and 1 values");
}

#[test]
fn nested_sweeps_multiply_and_siblings_add() {
    let inner = |list| format!("<Sweep>{}</Sweep>", assign(SECOND, &values(list)));
    let content = assign(FIRST, &values(&["p", "q"])) + &inner(&["1", "2"]) + &inner(&["3"]);
    assert_eq!(arguments(&content), ["p 1", "p 2", "p 3", "q 1", "q 2", "q 3"]);
}

#[test]
fn substrings_count_characters_of_the_original_text() {
    let content = assign(&format!("substring({FIRST}, 3, 2)"), &values(&["long", ""]))
        + &assign(&format!("\n fn:substring( {FIRST} , 6 )\n"), &values(&["x", "y"]));
    assert_eq!(arguments(&content), ["é-long-x b", "é--y b"]);
}

#[test]
fn loops_give_exact_values_without_their_exceptions() {
    for (kind, bounds, exceptions, expected) in [
        ("Integer", "start='1' end='3.0'", &[][..], "1 2 3"),
        ("Integer", "start='5' end='-2' step='-3'", &[], "5 2 -1"),
        (
            "Integer",
            "start='0' end='10' step='2'",
            &["4", "0", "4", "5", "6", "12", "-2"],
            "2 8 10",
        ),
        ("Integer", "start='9007199254740993' end='9007199254740993'", &[], "9007199254740993"),
        ("Double", "start='0.1' end='0.3' step='0.1'", &[], "0.1 0.2 0.3"),
        ("Double", "start='-0.5' end='1' step='5e-1'", &["0.50"], "-0.5 0.0 1.0"),
    ] {
        let exceptions: String =
            exceptions.iter().map(|n| format!("<Exception>{n}</Exception>")).collect();
        let function = format!("<Loop{kind} {bounds}>{exceptions}</Loop{kind}>");
        assert_eq!(arguments(&assign(FIRST, &function)).join(" ").replace(" b", ""), expected);
    }
}

#[test]
fn loops_without_values_or_with_too_many_are_refused() {
    for (function, cause) in [
        ("<LoopInteger start='1' end='2' step='0'/>", "no values"),
        ("<LoopInteger start='2' end='1'/>", "no values"),
        ("<LoopInteger start='1' end='1'><Exception>1</Exception></LoopInteger>", "no values"),
        ("<LoopInteger start='1.5' end='2'/>", "a whole number"),
        ("<LoopInteger start='0' end='10000000'/>", "limit of 10000000"),
        ("<LoopDouble start='0' end='NaN' step='1'/>", "a number"),
        ("<LoopDouble start='0' end='1e308' step='1'/>", "a number"),
        ("<LoopDouble start='-9e17' end='9e17' step='1e-18'/>", "limit of 10000000"),
    ] {
        assert_refused(&swept(&assign(FIRST, function)), 4, cause);
    }
}

#[test]
fn the_largest_sweep_is_counted_without_being_expanded() {
    let inner = assign(SECOND, "<LoopInteger start='1' end='10000'/>");
    let content =
        assign(FIRST, "<LoopInteger start='1' end='1000'/>") + "<Sweep>" + &inner + "</Sweep>";
    let document = accepted(&swept(&content));
    assert_eq!(document.job_count(), 10_000_000);
    assert_eq!(document.job(9_999_999).unwrap().command.arguments, ["1000", "10000"]);
}

#[test]
fn paths_select_by_position_attribute_and_child() {
    for (path, name, value) in [
        ("/*//p:Environment[2]", "B", "X"),
        ("//Environment[last()]/text()", "B", "X"),
        ("Environment[@name='B']", "B", "X"),
        ("/j:JobDefinition/*/j:Application/*[p:Executable=\"x\"]/p:Environment[2]", "B", "X"),
        ("//Environment[2]/@name", "X", "2"),
    ] {
        let document = accepted(&swept(&assign(path, &values(&["X"]))));
        assert_eq!(document.first().command.environment[1], (name.into(), value.into()), "{path}");
        assert_eq!(document.warnings, []);
    }
}

#[test]
fn a_match_that_cannot_be_applied_is_refused() {
    let one = values(&["1"]);
    assert_refused(&swept(&assign("//Argument[3]", &one)), 4, "selects nothing");
    assert_refused(&swept(&assign("//Application", &one)), 4, "holds elements");
    assert_refused(&swept(&assign("//Argument | //Input", &one)), 4, "from \"| //Input\" on");
    let nested = format!("<Sweep>{}</Sweep>", assign(&format!("substring({FIRST}, 2, 1)"), &one));
    assert_refused(&swept(&(assign(FIRST, &one) + &nested)), 4, "replace the same text");
}

#[test]
fn a_doubtful_match_is_noted() {
    let several = accepted(&swept(&assign("//Argument", &values(&["X"]))));
    assert_eq!(several.first().command.arguments, ["X", "b"]);
    assert!(several.warnings[0].value.contains("selects several"));
    let past =
        accepted(&swept(&assign(&format!("substring({SECOND}, 2, 1)"), &values(&["1", "2"]))));
    assert!(past.job(1).unwrap().unsupported[0].value.contains("starts past"));
}

#[test]
fn swept_resources_are_checked_for_each_member() {
    let sweep = format!("<Sweep>{}</Sweep>", assign("//Exact", &values(&["2", "8", "many"])));
    let document =
        accepted(&document("", "<TotalCPUCount><Exact>N</Exact></TotalCPUCount>", &sweep));
    assert_eq!(document.job(1).unwrap().resources.shape.value.total_cores(), 8);
    assert_eq!(document.job(2).unwrap_err().line, 3);
}
