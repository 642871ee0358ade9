//! The examples, and the public documents in `$TOPCLUSTER_CORPUS`.

use std::fs;
use std::path::{Path, PathBuf};

use topcluster_jsdl::{Document, read};
use topcluster_model::{NodeKind, Shape};

/// A document's job count, or the words that refuse it.
const CORPUS: &[(&str, Result<u64, &str>)] = &[
    ("gridway-HPCProfileExample.xml", Err("the prefix jsdl-hpcpa is not declared")),
    ("unicore-range3.jsdl", Err("the root element is <IndividualCPUCount>")),
    ("genesis-example-sweep-3.xml", Err("the root element is <Sweep>")),
    ("unicore-empty.jsdl", Err("nothing to run")),
    ("unicore-sweep-example1.xml", Ok(3)),
    ("unicore-sweep-stage-ins.xml", Ok(2)),
    ("genesis-parameter-sweep-mpi.jsdl", Ok(4)),
    ("genesis-large-chunk-try4.jsdl", Ok(20)),
    ("genesis-hostname-parameter-sweep-100.jsdl", Ok(100)),
    ("genesis-ls-parameter-sweep-100K.jsdl", Ok(100_000)),
];

fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/jobs")
}

fn corpus() -> PathBuf {
    Path::new(&std::env::var_os("TOPCLUSTER_CORPUS").unwrap()).join("jsdl/docs")
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let files: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    files
}

fn open(path: &Path) -> Document {
    read(&fs::read(path).unwrap()).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

#[test]
fn every_example_is_read_without_remark() {
    for path in files(&examples()) {
        let document = open(&path);
        assert_eq!(document.warnings, [], "{path:?}");
        assert_eq!(document.first().unsupported, [], "{path:?}");
    }
}

#[test]
fn the_examples_ask_for_what_their_names_say() {
    let job = |name| open(&examples().join(name)).first().clone();
    assert_eq!(job("hello.jsdl").resources.os, None);
    assert_eq!(job("bare-metal.jsdl").resources.os.unwrap().value, "debian-12");
    assert_eq!(job("virtual-debian-12.jsdl").resources.node_kind.unwrap().value, NodeKind::Virtual);
    let application = job("debian-13-app.jsdl").applications.remove(0).value;
    assert_eq!((&*application.name, application.version.as_deref()), ("greeter", Some("1.0")));
}

#[test]
fn windows_and_utf16_copies_of_the_examples_give_the_same_job() {
    assert_copies_agree(&examples());
}

#[test]
#[ignore = "needs TOPCLUSTER_CORPUS"]
fn windows_and_utf16_copies_of_the_corpus_give_the_same_job() {
    assert_copies_agree(&corpus());
}

fn assert_copies_agree(directory: &Path) {
    let outcome = |bytes: &[u8]| {
        read(bytes).map(|read| (read.first().clone(), read.job_count(), read.warnings))
    };
    for path in files(directory) {
        let text = fs::read_to_string(&path).unwrap();
        let windows = format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n"));
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for copy in [windows.into_bytes(), little, big] {
            assert_eq!(outcome(&copy), outcome(text.as_bytes()), "{path:?}");
        }
    }
}

#[test]
#[ignore = "needs TOPCLUSTER_CORPUS"]
fn every_corpus_document_gives_its_listed_result() {
    let corpus = corpus();
    assert!(CORPUS.iter().all(|(name, _)| corpus.join(name).exists()));
    for path in files(&corpus) {
        let listed = CORPUS.iter().find(|(name, _)| path.ends_with(name));
        match listed.map_or(Ok(1), |(_, result)| *result) {
            Ok(count) => {
                let document = open(&path);
                assert_eq!(document.job_count(), count, "{path:?}");
                document.job(count - 1).unwrap();
            }
            Err(cause) => {
                let error = read(&fs::read(&path).unwrap()).unwrap_err();
                assert!(error.to_string().contains(cause), "{path:?}: {error}");
            }
        }
    }
}

#[test]
#[ignore = "needs TOPCLUSTER_CORPUS"]
fn corpus_documents_give_the_jobs_that_their_authors_meant() {
    let corpus = corpus();
    let job = |name, index| open(&corpus.join(name)).job(index).unwrap();
    let last = job("genesis-ls-parameter-sweep-100K.jsdl", 99_999);
    assert_eq!(last.name.unwrap(), "ls-100000");
    assert_eq!(last.command.arguments, ["100000"]);
    assert_eq!(job("unicore-sweep-example1.xml", 2).command.arguments[3], "bird");
    assert_eq!(
        job("genesis-large-chunk-try4.jsdl", 9).command.output.unwrap(),
        "output-large-10.txt"
    );
    assert_eq!(job("genesis-win.jsdl", 0).command.executable.unwrap(), "job.bat");
    assert_eq!(job("genesis-example-hpc-jsdl.xml", 0).command.executable.unwrap(), "hostname");
    assert_eq!(
        job("unicore-hpcp_sleep.jsdl", 0),
        job("unicore-hpcp_sleep_other_namespace.jsdl", 0)
    );
    assert_eq!(
        job("unicore-date_with_resources.jsdl", 0).project.unwrap().value,
        "testing_project"
    );
    for name in ["unicore-spmd.jsdl", "genesis-mybcast.jsdl", "genesis-parameter-sweep-mpi.jsdl"] {
        assert_eq!(job(name, 0).resources.shape.value, Shape::Nodes { nodes: 2, cores_each: 4 });
    }
}
