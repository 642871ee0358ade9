//! Pulling from a real registry.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::fixture::{Home, text};

struct Registry {
    process: Child,
    address: String,
}

impl Registry {
    /// It chooses a free port itself, and logs it.
    fn start(home: &Home, tls: &Value, auth: &Value) -> Self {
        let mut settings = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": home.path("storage") } },
            "http": { "addr": "127.0.0.1:0", "tls": tls },
        });
        if !auth.is_null() {
            settings["auth"] = auth.clone();
        }
        home.write("registry.yml", settings.to_string());
        let log = File::create(home.path("registry.log")).unwrap();
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(home.path("registry.yml")).env_clear();
        let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut registry = Self { process, address: String::new() };
        let start = Instant::now();
        while registry.address.is_empty() {
            std::thread::sleep(Duration::from_millis(10));
            let log = fs::read_to_string(home.path("registry.log")).unwrap();
            assert!(start.elapsed() < Duration::from_secs(60), "{log}");
            let rest = log.split_once("listening on ").and_then(|it| it.1.split_once(['"', ',']));
            registry.address = rest.unwrap_or_default().0.into();
        }
        registry
    }

    /// Pushes an index whose amd64 image has `name`, and returns the image's reference.
    fn push(&self, home: &Home, name: &str, options: &str) -> String {
        let images = [home.named("linux/arm64", "arm"), home.named("linux/amd64", name)];
        home.archive(&[("latest", home.index(&images))]);
        let image = format!("docker://{}/team/tool:1", self.address);
        home.run(&format!(
            "skopeo copy -q --all --dest-tls-verify=false {options} oci:layout:latest {image}"
        ));
        image
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn a_resolved_tag_keeps_its_image_when_the_tag_moves() {
    let home = Home::new();
    let registry = Registry::start(&home, &json!({}), &Value::Null);
    let image = registry.push(&home, "first", "--format v2s2");
    let first = home.resolve(&image).unwrap();
    assert_eq!(first.source.to_string(), format!("{image}@{}", first.digest));

    registry.push(&home, "second", "--dest-compress-format zstd");
    home.write_disk(&first).unwrap();
    assert_eq!(text(&home.list_disk(), "name"), "first");
    assert_eq!(home.name_in(&image), "second");
    home.refuses(&format!("{image}0"), "team/tool:10: the registry does not have it");

    drop(registry);
    assert_eq!(home.resolve(&first.source.to_string()).unwrap(), first);
}

#[test]
fn the_first_place_that_has_a_log_in_is_used() {
    let mut home = Home::new();
    home.run("htpasswd -Bbc -C 4 users ann se:cret");
    let auth = json!({ "htpasswd": { "realm": "test", "path": home.path("users") } });
    let registry = Registry::start(&home, &json!({}), &auth);
    let image = registry.push(&home, "private", "--dest-creds ann:se:cret");
    home.refuses(&image, "(401 Unauthorized) without a log-in");

    let file = |key: &str, pair| json!({ "auths": { key: { "auth": STANDARD.encode(pair) } } });
    home.set("XDG_RUNTIME_DIR", &home.path("run").to_string_lossy());
    home.set("REGISTRY_AUTH_FILE", &home.path("chosen.json").to_string_lossy());
    for (place, key) in [
        (".docker/config.json", format!("https://{}/v1/", registry.address)),
        (".config/containers/auth.json", format!("{}/team", registry.address)),
        ("run/containers/auth.json", registry.address.clone()),
        (".apptainer/docker-config.json", registry.address.clone()),
        ("chosen.json", registry.address.clone()),
    ] {
        home.write(place, format!("\u{feff}{}\r\n", file(&key, "ann:se:cret")));
        assert_eq!(home.name_in(&image), "private");
        home.write(place, file(&key, "ann:mistyped").to_string());
        let message = home.refuses(&image, &format!("log-in from {}", home.path(place).display()));
        assert!(!message.contains("mistyped"));
    }

    home.write("chosen.json", r#"{"auths": "se:cret"}"#);
    assert!(!home.refuses(&image, "chosen.json: line 1").contains("cret"));

    home.write("chosen.json", r#"{"credsStore": "test"}"#);
    let answer = r#"{"Username": "ann", "Secret": "se:cret"}"#;
    home.write(
        "helper",
        format!(
            "#!/bin/sh\nread it; [ \"$1 $it\" = 'get {}' ] && echo '{answer}'",
            registry.address
        ),
    );
    home.run("install -D helper bin/docker-credential-test");
    home.set("PATH", &home.path("bin").to_string_lossy());
    assert_eq!(home.name_in(&image), "private");

    home.set("APPTAINER_DOCKER_USERNAME", "ann");
    home.set("APPTAINER_DOCKER_PASSWORD", "mistyped");
    home.refuses(&image, "log-in from APPTAINER_DOCKER_USERNAME");
}

#[test]
fn a_certificate_is_trusted_once_the_owner_lists_it() {
    let mut home = Home::new();
    home.run(
        "for name in server other; do
           openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
             -addext subjectAltName=IP:127.0.0.1 -keyout $name.key -out $name.crt
         done",
    );
    let tls = json!({ "certificate": home.path("server.crt"), "key": home.path("server.key") });
    let registry = Registry::start(&home, &tls, &Value::Null);
    let image = registry.push(&home, "secure", "");
    home.set("SSL_CERT_FILE", &home.path("other.crt").to_string_lossy());
    home.refuses(&image, "is not trusted");

    home.run(&format!(
        "install -D server.crt .config/containers/certs.d/{}/ca.crt",
        registry.address
    ));
    assert_eq!(home.name_in(&image), "secure");
    home.run("rm -r .config");
    home.set("SSL_CERT_FILE", &home.path("server.crt").to_string_lossy());
    assert_eq!(home.name_in(&image), "secure");
    home.refuses(&image.replace("127.0.0.1", "localhost"), "not valid for name");
}
