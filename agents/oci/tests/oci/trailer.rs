//! The end of a converted disk.

use std::io::{Cursor, ErrorKind};

use serde_json::json;
use topcluster_oci::{Config, FileSystem, Trailer};

#[test]
fn a_trailer_ends_a_whole_block_and_is_read_back() {
    let config = Config { env: vec!["A=1".into()], ..Config::default() };
    let trailer = Trailer { file_system: FileSystem::Erofs, config };
    for length in [0, 1, 4090, 4096] {
        let mut disk = Cursor::new(vec![7; length]);
        trailer.append_to(&mut disk).unwrap();
        assert_eq!(disk.get_ref().len() % 4096, 0);
        assert!(disk.get_ref().starts_with(&vec![7; length]));
        assert_eq!(Trailer::read_from(&mut disk).unwrap(), trailer);
    }
}

#[test]
fn another_disk_has_no_trailer() {
    for disk in [vec![], vec![0; 4096], [[0xff; 8], *b"TCIMAGE1"].concat()] {
        let error = Trailer::read_from(&mut Cursor::new(disk)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }
}

#[test]
fn a_configuration_keeps_other_keys_and_reads_null_as_empty() {
    let config: Config =
        serde_json::from_value(json!({ "Env": null, "Cmd": ["sh"], "User": "ann" })).unwrap();
    assert_eq!(json!(config), json!({ "Cmd": ["sh"], "User": "ann" }));
}
