//! Saving a tree.

use std::fs::{self, File};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use topcluster_oci::{Config, SaveError, Snapshot};

const UNPACK: &str = "rm -rf layout bundle; mkdir layout; tar -C layout -xf saved.tar
    umoci unpack --rootless --image layout:latest bundle";

#[track_caller]
fn run(directory: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    let output = shell.args(["-ec", script]).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

fn whole<'a>(root: &'a Path, config: &'a Config) -> Snapshot<'a> {
    Snapshot { root, config, skip_contents: &[], omit: &[], replace: &[] }
}

#[test]
fn container_tools_read_what_was_saved() {
    let directory = tempfile::tempdir().unwrap();
    let home = directory.path();
    run(
        home,
        r#"mkdir -p root/a/b; cd root; seq 300000 >a/large; ln a/large hard; mkfifo fifo
           long=$(printf 'caf\351%0200d' 0); echo 1 >"a/$long"; ln -s "a/$long" soft; ln "a/$long" z
           touch -d @-1.25 old; chmod 4750 old"#,
    );
    xattr::set(home.join("root/a"), "user.lines", b"a\nb\0").unwrap();
    let config = Config { env: vec!["GREETING=hello".into()], ..Config::default() };
    let size = whole(&home.join("root"), &config).save(&home.join("saved.tar")).unwrap();
    assert_eq!(size, home.join("saved.tar").metadata().unwrap().len());

    run(home, UNPACK);
    let list = "find . -printf '%p %M %n %T@ %l\n' -type f -exec cksum {} + | LC_ALL=C sort";
    assert_eq!(run(&home.join("bundle/rootfs"), list), run(&home.join("root"), list));
    assert_eq!(xattr::get(home.join("bundle/rootfs/a"), "user.lines").unwrap().unwrap(), b"a\nb\0");
    let inspect = "skopeo copy -q oci-archive:saved.tar:latest dir:copy; skopeo inspect dir:copy";
    assert!(run(home, inspect).contains("GREETING=hello"));
}

#[test]
fn paths_are_emptied_left_out_and_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let (home, root) = (directory.path(), directory.path().join("root"));
    run(
        home,
        "umask 077; mkdir -p root/etc root/tmp root/home/ann root/agent; cd root
         touch tmp/f agent/f .wh.etc; echo job >etc/passwd; ln etc/passwd etc/twin
         ln -s nowhere etc/resolv.conf; chmod 0 home",
    );
    let _socket = UnixListener::bind(root.join("socket")).unwrap();
    let config = Config::default();
    let snapshot = Snapshot {
        skip_contents: &["tmp".into(), "home".into(), "absent".into()],
        omit: &["agent".into()],
        replace: &["etc/passwd", "etc/resolv.conf", "etc/new"]
            .map(|it| (it.into(), "image\n".into())),
        ..whole(&root, &config)
    };
    // The archive lies in the tree that it is made of.
    snapshot.save(&root.join("saved.tar")).unwrap();
    run(home, &format!("chmod 700 root/home; mv root/saved.tar .; {UNPACK}"));

    let list = "find . -mindepth 1 -printf '%P %m\n' | LC_ALL=C sort; cat etc/*";
    assert_eq!(
        run(&home.join("bundle/rootfs"), list),
        "etc 700\netc/new 644\netc/passwd 600\netc/resolv.conf 644\netc/twin 600\nhome 755\n\
         tmp 1777\nimage\nimage\nimage\njob\n"
    );
}

#[test]
fn files_that_change_meanwhile_leave_the_archive_whole() {
    let directory = tempfile::tempdir().unwrap();
    let (home, root) = (directory.path(), directory.path().join("root"));
    run(home, "mkdir root; echo last >root/z");
    let is_done = AtomicBool::new(false);
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..100_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let file = File::create(root.join("changing")).unwrap();
                [2 << 20, 1000, 1 << 20].iter().for_each(|size| file.set_len(*size).unwrap());
                fs::remove_file(root.join("changing")).unwrap();
            }
        });
        let save = |number| whole(&root, &Config::default()).save(&home.join(format!("{number}")));
        let outcomes = (0..8).map(save).collect();
        is_done.store(true, Ordering::Relaxed);
        outcomes
    });
    for (number, outcome) in outcomes.into_iter().enumerate() {
        outcome.unwrap();
        let last = run(home, &format!("mv {number} saved.tar; {UNPACK}; cat bundle/rootfs/z"));
        assert_eq!(last, "last\n");
    }
}

#[test]
fn a_failure_leaves_the_target_as_it_was() {
    let directory = tempfile::tempdir().unwrap();
    let (home, config) = (directory.path(), Config::default());
    fs::write(home.join("saved.tar"), "earlier").unwrap();
    let outcome = whole(&home.join("absent"), &config).save(&home.join("saved.tar"));
    assert!(matches!(outcome, Err(SaveError::Read { .. })));
    assert!(matches!(whole(home, &config).save(home), Err(SaveError::Write { .. })));
    assert_eq!(run(home, "ls -A; cat saved.tar"), "saved.tar\nearlier");
}
