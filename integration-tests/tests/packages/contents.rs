//! What the packages hold.

use topcluster_integration_tests::run;

use super::support::{assemble, sh};

#[test]
fn the_packages_hold_what_their_units_start_and_all_three_kinds_hold_the_same() {
    let directory = tempfile::tempdir().unwrap();
    let sh = |script: &str| sh(directory.path(), script);
    run(&mut assemble(directory.path()), b"").assert_code(0);
    // Debian's packages get their configuration from their postinst.
    sh("mkdir deb rpm tar; for deb in *.deb; do dpkg-deb --extract $deb deb; done
        for rpm in *.rpm; do rpm2cpio $rpm | cpio --quiet -id -D rpm; done
        cp deb/usr/share/topcluster/*.toml deb/etc/topcluster
        tar -C tar -xf *.tar.gz; diff -r deb tar; diff -r --exclude site-functions rpm tar")
    .assert_code(0);

    let started = sh("sed -n 's/^ExecStart=//p' deb/usr/lib/systemd/system/*.service").text();
    assert_eq!(started.lines().count(), 2);
    for path in started.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        assert!(directory.path().join("deb").join(path).is_file(), "{path}");
    }
    for release in ["22.05", "24.11"] {
        let symbols = sh(&format!("nm -D deb/usr/lib/topcluster/spank-{release}.so")).text();
        assert!(symbols.contains("T slurm_spank_task_init") && symbols.contains("plugin_version"));
    }
    let hello = "deb/usr/bin/topcluster run deb/usr/share/doc/topcluster/examples/jobs/hello.jsdl";
    assert!(sh(hello).text().starts_with("Hello"));
    assert!(sh("zcat deb/usr/share/man/man1/topcluster-submit.1.gz").text().contains("wait"));
    let completion = "source deb/usr/share/bash-completion/completions/topcluster; complete -p";
    assert!(sh(completion).text().ends_with(" topcluster\n"));

    // With every key that the comments offer. A file that cannot be read would exit with 2.
    sh(r"sed -i -E 's/^#([a-z\[])/\1/; s,/etc/topcluster/,/nowhere/,' deb/etc/topcluster/*.toml")
        .assert_code(0);
    sh("PATH= deb/usr/bin/topcluster doctor --config deb/etc/topcluster/master.toml")
        .assert_code(1);
}
