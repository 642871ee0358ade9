use topcluster_jsdl::JobDescription;
use topcluster_model::staging::{Remote, Source, Target};

use crate::{accepted, document};

fn job(name: &str, rest: &str) -> JobDescription {
    let staging =
        format!("</Resources><DataStaging><FileName>{name}</FileName>{rest}</DataStaging>");
    accepted(&document("", "", "").replace("</Resources>", &staging)).first().clone()
}

fn from(uri: &str) -> JobDescription {
    job("f", &format!("<Source><URI>{uri}</URI></Source>"))
}

#[test]
fn a_uri_names_a_file_of_the_site_a_server_or_the_submitters_file() {
    let file = |path: &str| Source::Remote(Remote::File(path.into()));
    let login = Some("me:p@ss".into());
    for (uri, source) in [
        ("file:///a%20b", file("/a b")),
        ("file:/a", file("/a")),
        (" /50%25 ", file("/50%25")),
        ("data/in", Source::Submitter("data/in".into(), None)),
        (
            "HTTPS://me:p%40ss@h:8443/a b?k=1",
            Source::Remote(Remote::Http { url: "https://h:8443/a%20b?k=1".into(), login }),
        ),
    ] {
        assert_eq!(from(uri).setup.staging[0].source, Some(source), "{uri}");
    }
}

#[test]
fn a_file_without_an_end_is_kept_for_the_user() {
    assert_eq!(job("./d//f", "").setup.staging[0].target, Some(Target::Submitter("d/f".into())));
}

#[test]
fn no_name_leaves_the_jobs_directory() {
    for name in ["../f", "/etc/passwd", "a/../../f"] {
        assert!(job(name, "").unsupported[0].value.contains("inside the job's directory"));
    }
    assert_eq!(job("f", "<Target><URI>../f</URI></Target>").unsupported.len(), 1);
}

#[test]
fn what_cannot_be_staged_is_named() {
    assert!(from("gsiftp://h/f").unsupported[0].value.contains("gsiftp: is not supported"));
    let append = "<CreationFlag>append</CreationFlag><Target><URI>http://h/f</URI></Target>";
    assert!(job("f", append).unsupported[0].value.contains("cannot append"));
}

#[test]
fn credentials_reach_no_message() {
    for uri in ["ftp://me:secret@h/f", "http://me:secret@h/f?secret", "http://me:secret/@h/f"] {
        assert!(!format!("{:?}", from(uri)).contains("secret"), "{uri}");
    }
}
