//! Tokens, redirects, proxies and broken downloads.

use std::fs;
use std::net::TcpListener;

use serde_json::json;

use crate::fixture::{Home, Layer, assert_says};
use crate::mock::{Mock, header, reply};

/// Returns what a registry with one image, whose name is `served`, has for a request.
fn contents(home: &Home) -> impl Fn(&str) -> Vec<u8> + Clone + Send + use<> {
    let image =
        home.image("linux/amd64", &[Layer::default().file("name", "served")], <[u8]>::to_vec);
    let blobs = home.path("layout/blobs");
    move |request| {
        let last = request.split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
        let digest = if last == "latest" { image["digest"].as_str().unwrap() } else { last };
        fs::read(blobs.join(digest.replace(':', "/"))).unwrap()
    }
}

#[test]
fn a_token_is_fetched_and_does_not_follow_a_redirect() {
    let home = Home::new();
    let (stored, served) = (contents(&home), contents(&home));
    let storage = Mock::start(move |request| reply("200 OK", &stored(request)));
    let elsewhere = storage.address.clone();
    let registry = Mock::start(move |request| {
        let (host, path) = (header(request, "host").unwrap(), request.split(' ').nth(1).unwrap());
        if path.starts_with("/token") {
            reply("200 OK", br#"{"access_token": "granted"}"#)
        } else if header(request, "authorization") != Some("Bearer granted") {
            let challenge =
                format!(r#"Bearer scope="a,b",realm="http://{host}/token",service=hub"#);
            reply(&format!("401 Unauthorized\r\nWWW-Authenticate: {challenge}"), b"")
        } else if path.contains("/blobs/") {
            reply(&format!("307 Temporary Redirect\r\nLocation: http://{elsewhere}{path}"), b"")
        } else {
            reply("200 OK", &served(request))
        }
    });
    for (entry, sent) in [
        (json!({}), "GET /token?service=hub&scope=repository%3Atool%3Apull "),
        (json!({ "auth": "YTpi" }), "authorization: Basic YTpi"),
        (json!({ "identitytoken": "lasting" }), "grant_type=refresh_token&refresh_token=lasting"),
    ] {
        home.write(
            ".docker/config.json",
            json!({ "auths": { &registry.address: entry } }).to_string(),
        );
        assert_eq!(home.name_in(&format!("docker://{}/tool", registry.address)), "served");
        assert_eq!(registry.count(sent), 2, "{sent}");
    }
    assert_eq!((storage.count("/blobs/"), storage.count("authorization")), (6, 0));
}

#[test]
fn a_broken_download_goes_on_with_or_without_ranges() {
    for has_ranges in [true, false] {
        let home = Home::new();
        let (contents, mut is_first) = (contents(&home), true);
        let registry = Mock::start(move |request| {
            let blob = contents(request);
            if has_ranges && header(request, "range") == Some("bytes=515-") {
                return reply(
                    "206 Partial Content\r\nContent-Range: bytes 515-2047/2048",
                    &blob[515..],
                );
            }
            let mut response = reply("200 OK", &blob);
            if blob.starts_with(b"name") && std::mem::take(&mut is_first) {
                response.truncate(response.len() - blob.len() + 515);
            }
            response
        });
        assert_eq!(home.name_in(&format!("docker://{}/tool", registry.address)), "served");
        assert_eq!(registry.count("bytes=515-"), 1);
    }
}

#[test]
fn only_trouble_with_the_network_or_the_server_may_pass() {
    let home = Home::new();
    for (status, words, may_pass) in [
        ("429 Too Many Requests", "Try later, or log in", true),
        ("503 Service Unavailable", "answered 503", true),
        ("403 Forbidden", ".docker/config.json", false),
        ("302 Found\r\nLocation: /again", "redirects too many times", false),
    ] {
        let registry = Mock::start(move |_| reply(status, b""));
        let error = home.resolve(&format!("docker://{}/tool", registry.address)).unwrap_err();
        assert_says(&error, words);
        assert_eq!(error.may_pass(), may_pass, "{error}");
    }
    let endless = Mock::start(|_| reply("200 OK", &vec![b' '; 5 << 20]));
    home.refuses(&format!("docker://{}/tool", endless.address), "bytes in a manifest");
}

#[test]
#[ignore = "long"]
fn resolving_gives_up_on_a_silent_registry() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let error = Home::new().resolve(&format!("docker://{}/tool", silent.local_addr().unwrap()));
    let error = error.unwrap_err();
    assert_says(&error, "timed out");
    assert!(error.may_pass());
}

#[test]
fn plain_http_through_the_owners_proxy_has_to_be_allowed() {
    let mut home = Home::new();
    let contents = contents(&home);
    let proxy = Mock::start(move |request| reply("200 OK", &contents(request)));
    home.set("HTTPS_PROXY", &proxy.address);
    home.set("all_proxy", &format!("http://ann:secret@{}", proxy.address));
    let image = "docker://registry.invalid/team/tool";
    home.refuses(image, "registry.invalid speaks plain HTTP. To allow that");

    let settings = ".config/containers/registries.conf";
    home.write(settings, "[[registry]]\nlocation = 'registry.invalid/team'\ninsecure = true");
    assert_eq!(home.name_in(image), "served");
    home.refuses("docker://registry.invalid/other/tool", "speaks plain HTTP");
    home.set("APPTAINER_NO_HTTPS", "true");
    assert_eq!(home.name_in("docker://registry.invalid/other/tool"), "served");
    assert_eq!(proxy.count("proxy-authorization: Basic"), proxy.count(" http://registry.invalid/"));

    // Loopback is asked directly, which shows in the form of the request.
    assert_eq!(home.name_in(&format!("docker://{}/tool", proxy.address)), "served");
    assert_eq!(proxy.count("HEAD /v2/tool/"), 1);
}
