use proptest::prelude::*;
use proptest::sample::{Index, select};
use topcluster_jsdl::{MAX_DOCUMENT_BYTES, read};

use crate::sweeps::assign;
use crate::{assert_refused, document};

const NUMBERS: &[&str] = &[
    "0",
    "-0",
    "-1",
    "3",
    "0.5",
    "1000",
    "1e-18",
    "1e-320",
    "4294967296",
    "999999999999999999",
    "-999999999999999999",
    "18446744073709551615",
    "1e308",
    "INF",
    "-INF",
    "NaN",
    "",
];
const PIECES: &[&str] =
    &["<", ">", "/", "&", "&#", "'", "“", "é", "[", "(", "<!", "<?", "]]>", "\r"];

/// A valid document, with a `#` wherever a number stands.
fn template() -> String {
    let program = "<Argument>aéc</Argument><WallTimeLimit>#</WallTimeLimit>\
        <NumberOfProcesses>#</NumberOfProcesses><ProcessesPerHost>#</ProcessesPerHost>\
        <ThreadsPerProcess>#</ThreadsPerProcess>";
    let resources = "<TotalCPUCount><Exact epsilon='#'>#</Exact></TotalCPUCount>\
        <IndividualCPUCount><LowerBoundedRange>#</LowerBoundedRange></IndividualCPUCount>\
        <TotalResourceCount><UpperBoundedRange>#</UpperBoundedRange></TotalResourceCount>\
        <TotalPhysicalMemory><Exact>#</Exact></TotalPhysicalMemory>";
    let function = "<LoopDouble start='#' end='#' step='#'><Exception>2#</Exception></LoopDouble>";
    let sweep = format!("<Sweep>{}</Sweep>", assign("substring(//Argument[#], #, #)", function));
    document(program, resources, &sweep).replace("POSIXApplication", "SPMDApplication")
}

fn check(bytes: &[u8]) -> Result<(), TestCaseError> {
    match read(bytes) {
        Ok(document) => {
            let first = document.job(0);
            prop_assert_eq!(first.as_ref(), Ok(document.first()));
            prop_assert!(
                (1..=1_000_000).contains(&document.first().resources.shape.value.total_cores())
            );
            prop_assert!(
                document.job(document.job_count() - 1).err().is_none_or(|error| error.line > 0)
            );
        }
        Err(error) => prop_assert!(error.line > 0 && error.column > 0),
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_number_causes_a_panic(changes in prop::collection::vec((any::<Index>(), select(NUMBERS)), 1..4)) {
        let template = template();
        let mut numbers = vec!["1"; template.matches('#').count()];
        for (place, number) in changes {
            *place.get_mut(&mut numbers) = number;
        }
        let text = numbers.iter().fold(template, |text, number| text.replacen('#', number, 1));
        check(text.as_bytes())?;
    }

    #[test]
    fn no_damage_causes_a_panic(edits in prop::collection::vec((any::<Index>(), 0..12_usize, select(PIECES)), 1..3)) {
        let mut bytes = template().replace('#', "1").into_bytes();
        for (place, length, piece) in edits {
            let start = place.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), piece.bytes());
        }
        check(&bytes)?;
    }
}

#[test]
fn the_document_that_is_damaged_starts_out_valid() {
    assert_eq!(crate::accepted(&template().replace('#', "1")).job_count(), 1);
}

#[test]
fn documents_past_a_limit_are_refused() {
    assert_refused(&" ".repeat(MAX_DOCUMENT_BYTES + 1), 1, "limit of 8388608 bytes");
    assert_refused(&"<a>".repeat(33), 1, "limit of 32");
    assert_refused(&document(&"<a/>".repeat(200_000), "", ""), 2, "limit of 200000");
    let sweep =
        format!("<Sweep>{}</Sweep>", assign("//Executable", "<LoopInteger start='1' end='1'/>"));
    assert_refused(&document("", "", &sweep.repeat(257)), 4, "limit of 256");
}
