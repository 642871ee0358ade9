//! The layouts of archives, and the choice of an image.

use std::fs;

use serde_json::{Value, json};

use crate::fixture::{Home, Layer, gzip};
use crate::listing::assert_same;

fn read_json(home: &Home, name: &str) -> Value {
    serde_json::from_slice(&fs::read(home.path(name)).unwrap()).unwrap()
}

fn blob_path(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))
}

#[test]
fn a_docker_archive_gives_the_same_tree_however_it_is_packed_and_named() {
    let home = Home::new();
    let twice = Layer::default().files("a b");
    let tree =
        home.convert_layers(&[twice.clone(), Layer::default().files(".wh.a c"), twice]).unwrap();
    home.run("skopeo copy -q oci:layout:latest docker-archive:docker.tar:tool:1; gzip -k docker.tar image.tar");

    // Older Dockers name each layer by a directory, and skopeo has links in those places.
    home.run("mkdir legacy; tar -C legacy -xf docker.tar; chmod -R u+w legacy");
    let mut manifest = read_json(&home, "legacy/manifest.json");
    for (number, layer) in manifest[0]["Layers"].as_array_mut().unwrap().iter_mut().enumerate() {
        home.run(&format!("mkdir legacy/{number}; ln -s ../{layer} legacy/{number}/layer.tar"));
        *layer = json!(format!("{number}/layer.tar"));
    }
    home.write("legacy/manifest.json", manifest.to_string());
    home.run("tar -C legacy -cf legacy.tar .");

    for source in [
        "docker-archive:docker.tar",
        "docker-archive:docker.tar:tool:1",
        "docker-archive:docker.tar.gz",
        "docker-archive:legacy.tar",
        "docker-archive:image.tar",
        "oci-archive:docker.tar",
        "oci-archive:image.tar.gz",
    ] {
        assert_same(home.convert(source).unwrap(), tree.clone());
    }
    let digest = |source| home.resolve(source).unwrap().digest;
    assert_eq!(digest("docker-archive:docker.tar"), digest("docker-archive:docker.tar.gz"));

    home.run("cd legacy; tar -cf 2/layer.tar manifest.json; tar -cf ../legacy.tar .");
    home.refuses("docker-archive:legacy.tar", "layer 1: the data is corrupt");
}

#[test]
fn a_name_chooses_among_several_images() {
    let home = Home::new();
    let images = ["one", "two"].map(|name| (name, home.named("linux/amd64", name)));
    // Docker 25 and later write both tables, over the same blobs.
    let entries = images.iter().map(|(name, descriptor)| {
        let manifest = read_json(&home, &format!("layout/{}", blob_path(descriptor)));
        json!({
            "Config": blob_path(&manifest["config"]),
            "RepoTags": [format!("{name}:latest")],
            "Layers": [blob_path(&manifest["layers"][0])],
        })
    });
    home.write("layout/manifest.json", Value::from_iter(entries).to_string());
    home.archive(&images);
    for format in ["oci-archive", "docker-archive"] {
        for name in ["two", "docker.io/library/two:latest", "@1"] {
            assert_eq!(home.name_in(&format!("{format}:image.tar:{name}")), "two");
        }
        home.refuses(&format!("{format}:image.tar:three"), "no image named \"three\"; it has one");
    }
    home.refuses("oci-archive:image.tar", "choose one of one, two");
    home.refuses("docker-archive:image.tar", "choose one of one:latest, two:latest");
}

#[test]
fn plain_amd64_is_chosen_from_nested_indexes() {
    let home = Home::new();
    let image = |platform| home.named(platform, platform);
    let platforms = ["unknown/unknown", "windows/amd64", "linux/amd64/v3", "linux/amd64"];
    let inner = [home.index(&[image("linux/arm64")]), home.index(&platforms.map(image))];
    home.archive(&[("latest", home.index(&inner))]);
    assert_eq!(home.name_in("oci-archive:image.tar"), "linux/amd64");
}

#[test]
fn another_platform_is_refused_by_name() {
    let home = Home::new();
    let images = ["linux/arm/v7", "unknown/unknown", "windows/amd64"].map(|it| home.named(it, it));
    home.archive(&[("latest", home.index(&images))]);
    home.refuses(
        "oci-archive:image.tar",
        "is for linux/arm/v7, windows/amd64, and only linux/amd64",
    );
    let mut unlabelled = home.image("linux/arm64", &[], gzip);
    unlabelled["platform"].take();
    home.archive(&[("latest", unlabelled)]);
    home.refuses("oci-archive:image.tar", "is for linux/arm64");
}
