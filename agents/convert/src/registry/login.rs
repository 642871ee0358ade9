//! Finds the owner's log-in for a registry where Apptainer, Podman and Docker keep theirs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use itertools::Itertools;
use serde::Deserialize;
use topcluster_model::Reference;

use super::helper;
use crate::access::Access;
use crate::error::Cause;
use crate::files;

const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

#[derive(Clone)]
pub(super) enum Secret {
    Password {
        user: String,
        password: String,
    },
    /// An OAuth refresh token.
    IdentityToken(String),
}

#[derive(Clone)]
pub(super) struct Login {
    pub(super) secret: Option<Secret>,
    /// Where it is from or why there is none, for a message.
    pub(super) origin: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AuthFile {
    auths: Option<BTreeMap<String, Auth>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Auth {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

/// A helper that fails is passed over, since the image may be public.
pub(super) async fn find(image: &Reference, access: &Access) -> Result<Login, Cause> {
    let found = |secret, place: &str| {
        Ok(Login { secret: Some(secret), origin: format!("with the log-in from {place}") })
    };
    for tool in ["APPTAINER", "SINGULARITY"] {
        let variable = |part| access.variable(&format!("{tool}_DOCKER_{part}")).map(String::from);
        if let (Some(user), Some(password)) = (variable("USERNAME"), variable("PASSWORD")) {
            return found(Secret::Password { user, password }, &format!("{tool}_DOCKER_USERNAME"));
        }
    }
    let mut origin = "without a log-in".to_owned();
    for path in auth_files(access) {
        let file = read(&path)?;
        if let Some((program, server)) = file.helper(&image.registry) {
            match helper::ask(&program, server, access).await {
                Ok(answer) if answer.username == "<token>" => {
                    return found(Secret::IdentityToken(answer.secret), &program);
                }
                Ok(helper::Answer { username: user, secret: password }) => {
                    return found(Secret::Password { user, password }, &program);
                }
                Err(why) => origin = format!("without a log-in, since {program} {why}"),
            }
        }
        if let Some(auth) = file.entry(image) {
            let problem =
                format!("its entry for {} is not USER:PASSWORD in base64", image.registry);
            let secret = auth.secret().ok_or(Cause::Settings { file: path.clone(), problem })?;
            return found(secret, &path.to_string_lossy());
        }
    }
    Ok(Login { secret: None, origin })
}

/// Where log-ins are looked for, for a message.
pub(super) fn places(access: &Access) -> String {
    let files = auth_files(access);
    let files = files.iter().map(|file| file.display()).join(", ");
    format!("APPTAINER_DOCKER_USERNAME and APPTAINER_DOCKER_PASSWORD, {files}")
}

fn auth_files(access: &Access) -> Vec<PathBuf> {
    let path = |name| access.variable(name).map(PathBuf::from);
    let files = [
        path("REGISTRY_AUTH_FILE"),
        Some(access.home.join(".apptainer/docker-config.json")),
        path("XDG_RUNTIME_DIR").map(|directory| directory.join("containers/auth.json")),
        Some(access.home.join(".config/containers/auth.json")),
        Some(path("DOCKER_CONFIG").unwrap_or(access.home.join(".docker")).join("config.json")),
    ];
    files.into_iter().flatten().collect()
}

fn read(file: &Path) -> Result<AuthFile, Cause> {
    let Some(text) = files::settings(file).filter(|text| !text.trim().is_empty()) else {
        return Ok(AuthFile::default());
    };
    // The parser's own message may quote a password.
    serde_json::from_str(&text).map_err(|error| Cause::Settings {
        file: file.into(),
        problem: format!("line {}, column {} is not valid", error.line(), error.column()),
    })
}

impl AuthFile {
    /// The program that keeps the registry's log-in, and the key under which it does.
    fn helper<'a>(&'a self, registry: &'a str) -> Option<(String, &'a str)> {
        let usual = if registry == "docker.io" { DOCKER_HUB_KEY } else { registry };
        let own = self.cred_helpers.iter().flatten().find(|(key, _)| place(key) == registry);
        let (key, name) = match own {
            Some((key, name)) => (key.as_str(), name),
            None => (usual, self.creds_store.as_ref()?),
        };
        (!name.is_empty()).then(|| (format!("docker-credential-{name}"), key))
    }

    /// The entry for the longest part of the image's name.
    fn entry(&self, image: &Reference) -> Option<&Auth> {
        let entries = self.auths.iter().flatten().map(|(key, auth)| (place(key), auth));
        let entries = entries.filter(|(place, auth)| {
            let fields = [&auth.auth, &auth.password, &auth.identitytoken];
            image.is_under(place) && fields.iter().any(|field| !field.is_empty())
        });
        entries.max_by_key(|(place, _)| place.len()).map(|(_, auth)| auth)
    }
}

impl Auth {
    fn secret(&self) -> Option<Secret> {
        if !self.identitytoken.is_empty() {
            return Some(Secret::IdentityToken(self.identitytoken.clone()));
        }
        if self.auth.is_empty() {
            return Some(Secret::Password {
                user: self.username.clone(),
                password: self.password.clone(),
            });
        }
        let pair = STANDARD_NO_PAD.decode(self.auth.trim().trim_end_matches('=')).ok()?;
        let (user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
        Some(Secret::Password { user: user.into(), password: password.into() })
    }
}

/// The registry or namespace that a key stands for. In a URL, the path is only the API's version.
fn place(key: &str) -> String {
    let (is_url, key) = key.split_once("://").map_or((false, key), |(_, rest)| (true, rest));
    let (host, namespace) = key.split_once('/').unwrap_or((key, ""));
    let host = match host {
        "index.docker.io" | "registry-1.docker.io" => "docker.io".into(),
        _ => host.to_lowercase(),
    };
    if is_url || namespace.is_empty() { host } else { format!("{host}/{namespace}") }
}
