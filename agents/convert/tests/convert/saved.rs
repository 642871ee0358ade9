//! A saved system, converted again.

use std::fs::File;

use topcluster_oci::{Config, Snapshot, Trailer};

use crate::fixture::Home;
use crate::listing::{assert_same, list};

#[test]
fn a_saved_system_converts_to_the_same_tree_and_configuration() {
    let home = Home::new();
    home.run(
        r#"mkdir -p root/a/b; cd root; seq 300000 >a/large; ln a/large hard; mkfifo fifo
           long=$(printf 'caf\351%0200d' 0); echo 1 >"a/$long"; ln -s "a/$long" soft; ln "a/$long" z
           touch -d @-1.25 old; chmod 4750 old
           if [ "$(id -u)" = 0 ]; then mknod device b 259 70000; chown 4000000000:7 hard; fi"#,
    );
    xattr::set(home.path("root/a"), "user.lines", b"a\nb\0").unwrap();
    let config: Config = serde_json::from_str(r#"{"Cmd": ["sh"], "Labels": {"a": "b"}}"#).unwrap();
    let root = &home.path("root");
    let snapshot = Snapshot { root, config: &config, skip_contents: &[], omit: &[], replace: &[] };
    snapshot.save(&home.path("saved.tar")).unwrap();

    assert_same(home.convert("oci-archive:saved.tar:latest").unwrap(), list(root));
    let trailer = Trailer::read_from(&mut File::open(home.path("disk")).unwrap()).unwrap();
    assert_eq!(trailer.config, config);
}
