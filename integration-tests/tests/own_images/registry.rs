//! Images from a real registry, which every node of the sandbox has on its loopback.

use topcluster_integration_tests::{Sandbox, checkout, tree_with};

use super::support::{make, serve};

const IMAGE: &str = "docker://127.0.0.1:5000/alice/tool";
const CONFIG: &str = "version: 0.1
storage: {filesystem: {rootdirectory: /home/registry}}
http: {addr: '127.0.0.1:5000'}
auth: {htpasswd: {realm: test, path: /home/registry/users}}
";
/// Lists all that a file system says of the files below the current directory.
const LISTING: &str = r#"for top in bin data; do
    busybox find $top -type d -exec busybox stat -c '%n %a %u:%g %Y' {} +
    busybox find $top ! -type d -exec busybox stat -c '%N %F %a %u:%g %h %s %Y %t,%T' {} +
done | busybox sort
busybox find bin data -type f -exec busybox md5sum {} + | busybox sort
getfattr -d data/replaced"#;

fn push(site: &Sandbox) {
    let options =
        "--quiet --dest-tls-verify=false --dest-creds alice:sesame --dest-compress-format zstd";
    make(site, &format!("skopeo copy {options} oci:layout:latest {IMAGE}"));
}

#[test]
fn a_private_image_is_converted_once_has_umocis_tree_and_reaches_nobody_else() {
    let site = Sandbox::up(&["--no-bridge"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    root.write("/home/registry/config.yml", CONFIG);
    root.sh("htpasswd -Bbc /home/registry/users alice sesame 2>&1");
    for node in [root.clone(), root.on("host1"), root.on("host2")] {
        serve(&node, 5000, "docker-registry serve /home/registry/config.yml");
    }
    let layers = checkout("integration-tests/tests/own_images/layers.sh");
    make(&site, &format!("{}\nsh {}", tree_with(&["getfattr"]), layers.display()));
    push(&site);
    alice.write("listing", LISTING);
    let unpacked = make(
        &site,
        "umoci unpack --image layout:latest umoci; cd umoci/rootfs; sh ../../listing; cd ../..",
    );
    assert!(unpacked.contains("data/opaque/new") && !unpacked.contains("gone"), "{unpacked}");

    let refusal = alice.run(&["srun", "--image", IMAGE, "true"]).stderr;
    assert!(refusal.contains("alice/tool") && refusal.contains("log"), "{refusal}");
    alice.sh("skopeo login --tls-verify=false --authfile .docker/config.json -u alice -p sesame 127.0.0.1:5000");
    let script = "echo $COLOUR; entrypoint; entrypoint second; /data/busybox id -u";
    let ours = alice.job(
        &alice.json(&["submit", "--image", IMAGE, "--hold", "-o", "ours", "--wrap", script])["id"],
    );
    let theirs = alice.sh(&format!(
        "sbatch --parsable --hold -N2 --image {IMAGE} --root -o theirs --wrap 'srun -N1 -n1 -r1 entrypoint; cd /; sh ~/listing'"
    ));
    // The tag moves on while the jobs wait.
    make(&site, "umoci config --image layout:latest --config.cmd moved");
    push(&site);
    alice.sh(&format!(
        "export COLOUR=own; scontrol release {}; topcluster release {}",
        theirs.trim(),
        ours.id
    ));
    let image = ours.completed()["image"].as_str().unwrap().to_owned();
    site.assert_nothing_is_left();
    let without_progress = |file: &str| alice.sh(&format!("grep -v '^topcluster: image' {file}"));
    assert_eq!(without_progress("theirs"), format!("first\n{unpacked}"));
    assert_eq!(without_progress("ours"), "image\nfirst\nsecond\n61001\n");
    // Three layers and the configuration.
    let downloads = "cat /home/alice/$(hostname)-5000.log | grep -c '\"GET /v2/alice/tool/blobs/.* 200 ' || true";
    let count = |host| root.on(host).sh(downloads).trim().parse::<u32>().unwrap();
    assert_eq!(count("host1").max(count("host2")), 4);
    assert_eq!(root.sh("find /var/lib/topcluster-host/*/own-images/alice -type f | wc -l"), "2\n");

    assert!(image.contains("@sha256:"), "{image}");
    let stolen = bob.run(&["srun", "--image", &image, "entrypoint"]);
    assert!(
        stolen.code != Some(0) && stolen.stdout.is_empty() && stolen.stderr.contains("log"),
        "{stolen:?}"
    );
    let readable = "find /var/lib/topcluster-host/*/own-images /var/lib/topcluster-host/*/vms/*/image.raw -type f -perm /044";
    assert_eq!(root.sh(readable), "");
}
