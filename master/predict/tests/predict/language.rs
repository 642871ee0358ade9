//! What MetaPL means, and how its mistakes are reported.

use std::process::Command;
use std::time::Duration;

use proptest::prelude::*;
use topcluster_predict::{MAX_FILE_BYTES, Model, Request, search};

use crate::examples::{Example, checkout};
use crate::support::*;

#[test]
fn expressions_follow_the_usual_rules() {
    for (text, expected) in [
        ("1 + 2 * 3", 7.0),
        ("10 - 4 - 3", 3.0),
        ("2 ^ 3 ^ 2", 512.0),
        ("5 + -2 ** 2", 1.0),
        ("7 // 2 + 7 / 2", 6.5),
        ("(rank - 1) % 4", 3.0),
        ("1.5e-3*1E+3", 1.5),
        ("1 lt 2 and not 2 &lt;= 1 or 0", 1.0),
        ("if(size == 1, max(2, 3), 0)", 3.0),
        ("ceil(log2(9)) + xor(5, 1)", 8.0),
        ("rows(12) + rows(13)", 4.0),
        ("10 * share(10, 4, 1) + share(10, 4, 2)", 32.0),
    ] {
        assert_exact(seconds(&format!(r#"<compute seconds="{text}"/>"#), 1), expected);
    }
}

#[test]
fn loops_conditions_and_procedures_add_up() {
    let body = r#"
        <procedure name="work" arguments="a, b"><compute seconds="a * b"/></procedure>
        <loop count="4" index="i">
          <if test="i ge 2"><call procedure="work" a="i" b="100"/></if>
          <else><compute seconds="1"/></else>
        </loop>
        <let name="left" value="8"/>
        <while test="left gt 1"><compute seconds="10"/><set name="left" value="left / 2"/></while>
        <loop count="0"><compute seconds="1000"/></loop>"#;
    assert_exact(seconds(body, 1), 532.0);
}

#[test]
fn a_given_parameter_reaches_those_that_follow_from_it() {
    let mut model = model(
        r#"<parameter name="n" value="2"/><parameter name="cells" value="n * n"/>
           <compute seconds="cells"/>"#,
    );
    model.set("n", 5.0).unwrap();
    assert_exact(seconds_on(&model, &site(ROUND_NUMBERS), &[1]), 25.0);
    let misspelt = placed(model.set("cels", 1.0));
    assert_eq!(misspelt, "0: there is no parameter `cels`; did you mean `cells`?");
    assert_eq!(placed(model.set("n", f64::NAN)), "0: `n` must be a finite number, not NaN");
}

#[test]
fn a_mistake_is_reported_with_its_line_and_cause() {
    for (body, expected) in [
        ("<barier/>", "there is no element `barier`; did you mean `barrier`?"),
        (r#"<compute second="1"/>"#, "there is no attribute `second`; did you mean `seconds`?"),
        (r#"<send to="1"/>"#, "<send> needs the attribute `bytes`"),
        ("<compute>5</compute>", "<compute> cannot hold text"),
        (r#"<compute seconds="Rank"/>"#, "there is no variable `Rank`; did you mean `rank`?"),
        (r#"<compute seconds="1,5"/>"#, "write numbers as 1500 or 1.5"),
        (r#"<compute seconds="2 size"/>"#, "an operator is missing before `size`"),
        (r#"<compute seconds="(1"/>"#, "a ( is not closed"),
        (r#"<compute seconds="min(1)"/>"#, "`min` takes two arguments"),
        (r#"<if test="rank = 0"/>"#, "write == to compare"),
        ("<else/>", "<else> must come directly after </if>"),
        (r#"<set name="size" value="1"/>"#, "`size` cannot be changed"),
        (r#"<let name="rank" value="1"/>"#, "`rank` is already defined"),
        (r#"<parameter name="n" value="size"/>"#, "`size` is not known yet"),
        (r#"<cost name="c" value="0"/><barrier/>"#, "`c` must be a positive number of seconds"),
        (r#"<procedure name="p"><call procedure="p"/></procedure>"#, "no earlier procedure `p`"),
        (r#"<wait request="halo"/>"#, "there is no earlier request `halo`"),
        (r#"<compute seconds="1 / rank"/>"#, "at size 2, rank 0: `seconds` must be a finite"),
        (r#"<loop count="5 / size"/>"#, "`count` must be a whole number from 0 to 2^53, not 2.5"),
        (r#"<send to="rank + 1" bytes="1"/>"#, "rank 1: `to` must be a rank from 0 to 1, not 2"),
        (r#"<send to="1" bytes="1"/>"#, "rank 1 never receives this message"),
        (r#"<while test="1"><compute seconds="1"/></while>"#, "this loop never ends"),
    ] {
        let message = fault(&format!("\n\n{body}"), 2);
        assert!(message.starts_with("3: ") && message.contains(expected), "{body}: {message}");
    }
}

#[test]
fn another_kind_of_document_is_refused() {
    let refusal = |text: &str| placed(Model::read(text.as_bytes()));
    assert_eq!(refusal("<top/>"), "1: the root element is <top>, but a model's is <metapl>");
    assert!(refusal(r#"<metapl version="2"/>"#).contains("version 1 of the format, not 2"));
    assert!(refusal("<metapl/>").contains("has nothing to run"));
}

#[test]
fn a_model_past_a_limit_is_refused() {
    let nested = format!(r#"<compute seconds="{}1{}"/>"#, "(".repeat(100), ")".repeat(100));
    assert!(fault(&nested, 1).contains("nested more than 40 deep"));
    assert!(fault(&r#"<loop count="1"/>"#.repeat(600), 1).contains("over the limit of 500"));
    assert!(fault(r#"<compute seconds="1e12"/>"#, 1).contains("in years, is over the limit"));
    assert!(read(&format!("<barrier/>{}", " ".repeat(MAX_FILE_BYTES))).is_err());
}

#[test]
fn a_model_saved_on_windows_predicts_the_same() {
    let text = std::fs::read_to_string(checkout("examples/models/stencil.xml")).unwrap();
    let [plain, windows] = [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))]
        .map(|text| seconds_on(&Model::read(text.as_bytes()).unwrap(), &site(ROUND_NUMBERS), &[2]));
    assert_eq!(plain, windows);
}

#[test]
fn the_outline_changes_with_the_meaning_and_not_with_the_layout() {
    let outline = |body| model(body).outline().to_owned();
    let plain = outline(r#"<compute seconds="1+size"/>"#);
    assert_eq!(plain, outline("<!-- Work. -->\n<compute seconds='1 + size' />"));
    assert_ne!(plain, outline(r#"<compute seconds="2+size"/>"#));
}

#[test]
fn the_schema_accepts_the_examples_and_no_misspelling() {
    let is_valid = |file: &std::path::Path| {
        let mut lint = Command::new("xmllint");
        lint.args(["--noout", "--nonet", "--schema"]).arg(checkout("schemas/metapl.xsd")).arg(file);
        lint.output().unwrap().status.success()
    };
    for name in ["wavefront", "stencil", "all-to-all", "master-worker"] {
        assert!(is_valid(&Example::new(name, 1, 1).file("xml")), "{name}");
    }
    let misspelt = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&misspelt, r#"<metapl><compute second="1"/></metapl>"#).unwrap();
    assert!(!is_valid(misspelt.path()));
}

proptest! {
    #[test]
    fn no_expression_causes_a_panic(
        text in r"(rank|size|[0-9]|1e308|0\.5|é|min\(|rows\(|[-+*/%^(), ]){1,7}",
        place in 0..4_usize,
    ) {
        let mut values = ["3", "(rank + 1) % size", "8", "1"];
        values[place] = &text;
        let [count, to, bytes, seconds] = values;
        let body = format!(
            r#"<loop count="{count}"><sendrecv to="{to}" from="any" bytes="{bytes}"/>
               <compute seconds="{seconds}"/></loop>"#
        );
        let site = site(r#"hosts = [{ name = "n", count = 2, cpus = 2 }]"#);
        let budget = Duration::from_millis(50);
        match read(&body).and_then(|model| search(&model, &site, &Request::default(), budget)) {
            Ok(outcome) => prop_assert!(outcome.chosen.seconds.is_finite()),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}
