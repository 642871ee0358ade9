//! Where a user's own image comes from: what `--image` takes.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const DOCKER_HUB: &str = "docker.io";
const LONGEST_TEXT: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ImageSource {
    Registry(Reference),
    /// `name` chooses among the images of an archive.
    File {
        format: ImageFormat,
        path: String,
        name: Option<String>,
    },
}

/// An image in a registry, with Docker's defaults filled in. It has a tag, a digest or both.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    /// `HOST[:PORT]`.
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    /// `sha256:HEX`. With it, the tag is only a label.
    pub digest: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ImageFormat {
    OciArchive,
    DockerArchive,
    Sif,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadImageSource {
    #[error(
        "`{0}` names no image: write docker://NAME[:TAG], oci-archive:FILE, docker-archive:FILE or FILE.sif"
    )]
    Form(String),
    #[error("`{text}` names no image: its {part} may have only {allowed}")]
    Part { text: String, part: &'static str, allowed: &'static str },
    #[error("an image's name may have at most {LONGEST_TEXT} bytes, and no control characters")]
    Unprintable,
}

impl ImageSource {
    /// Makes a file's path absolute.
    pub fn within(mut self, directory: &Path) -> Self {
        if let Self::File { path, .. } = &mut self {
            let whole: std::path::PathBuf = directory.join(&*path).components().collect();
            *path = whole.to_string_lossy().into();
        }
        self
    }

    /// Whether this is `wanted`, or is `wanted` with its tag fixed to a digest.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (Self::Registry(has), Self::Registry(wanted)) => {
                (&has.registry, &has.repository) == (&wanted.registry, &wanted.repository)
                    && match wanted.digest {
                        Some(_) => has.digest == wanted.digest,
                        None => has.tag == wanted.tag,
                    }
            }
            _ => self == wanted,
        }
    }
}

impl FromStr for ImageSource {
    type Err = BadImageSource;

    fn from_str(text: &str) -> Result<Self, BadImageSource> {
        let text = text.trim();
        if text.len() > LONGEST_TEXT || text.contains(char::is_control) {
            return Err(BadImageSource::Unprintable);
        }
        let archive = |format, rest: &str| {
            let (path, name) = rest.split_once(':').unwrap_or((rest, ""));
            let name = Some(name.to_owned()).filter(|name| !name.is_empty());
            (!path.is_empty()).then(|| Self::File { format, path: path.into(), name })
        };
        let source = match text.split_once(':') {
            Some(("docker", rest)) => match rest.strip_prefix("//") {
                Some(rest) => Some(Self::Registry(Reference::read(rest, text)?)),
                None => None,
            },
            Some(("oci-archive", rest)) => archive(ImageFormat::OciArchive, rest),
            Some(("docker-archive", rest)) => archive(ImageFormat::DockerArchive, rest),
            _ => (text.to_lowercase().ends_with(".sif") && !text.contains("://"))
                .then(|| Self::File { format: ImageFormat::Sif, path: text.into(), name: None }),
        };
        source.ok_or_else(|| BadImageSource::Form(text.into()))
    }
}

impl Reference {
    fn read(rest: &str, text: &str) -> Result<Self, BadImageSource> {
        let (rest, digest) = rest.split_once('@').map_or((rest, None), |(a, b)| (a, Some(b)));
        let (registry, rest) = match rest.split_once('/') {
            Some(("index.docker.io" | "registry-1.docker.io", rest)) => (DOCKER_HUB, rest),
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => (DOCKER_HUB, rest),
        };
        let (name, tag) = rest.split_once(':').map_or((rest, None), |(a, b)| (a, Some(b)));
        let check = |is_right: bool, part, allowed| {
            is_right.then_some(()).ok_or(BadImageSource::Part { text: text.into(), part, allowed })
        };
        let is_word = |word: &str, others: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || "_[".contains(c))
                && word.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        check(is_word(registry, ".-:[]"), "registry", "a host's name and a port")?;
        let is_name = name.split('/').all(|it| is_word(it, "._-")) && name == name.to_lowercase();
        check(is_name, "name", "lower-case letters, digits and . _ - /")?;
        check(tag.is_none_or(|it| is_word(it, "._-")), "tag", "letters, digits and . _ -")?;
        let is_digest = |digest: &str| {
            let hex = digest.strip_prefix("sha256:").unwrap_or_default();
            hex.len() == 64 && hex.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
        };
        check(digest.is_none_or(is_digest), "digest", "sha256: and 64 hexadecimal digits")?;
        let is_official = registry == DOCKER_HUB && !name.contains('/');
        Ok(Self {
            registry: registry.to_lowercase(),
            repository: if is_official { format!("library/{name}") } else { name.into() },
            tag: tag.or(digest.is_none().then_some("latest")).map(Into::into),
            digest: digest.map(Into::into),
        })
    }

    /// Whether it is in `place`: a registry, or a registry with the first parts of a name.
    pub fn is_under(&self, place: &str) -> bool {
        format!("{}/{}/", self.registry, self.repository)
            .starts_with(&format!("{}/", place.trim_end_matches('/')))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(out, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(out, "@{digest}"))
    }
}

impl fmt::Display for ImageSource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry(reference) => write!(out, "docker://{reference}"),
            Self::File { format, path, name } => {
                out.write_str(match format {
                    ImageFormat::OciArchive => "oci-archive:",
                    ImageFormat::DockerArchive => "docker-archive:",
                    ImageFormat::Sif => "",
                })?;
                out.write_str(path)?;
                name.iter().try_for_each(|name| write!(out, ":{name}"))
            }
        }
    }
}

impl TryFrom<String> for ImageSource {
    type Error = BadImageSource;

    fn try_from(text: String) -> Result<Self, BadImageSource> {
        text.parse()
    }
}

impl From<ImageSource> for String {
    fn from(source: ImageSource) -> Self {
        source.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> ImageSource {
        text.parse().unwrap()
    }

    #[test]
    fn a_reference_gets_dockers_defaults_and_reads_as_it_is_written() {
        for (typed, whole) in [
            (" docker://ubuntu ", "docker://docker.io/library/ubuntu:latest"),
            ("docker://rocker/r-ver:4.4", "docker://docker.io/rocker/r-ver:4.4"),
            ("docker://Front:5000/a/b", "docker://front:5000/a/b:latest"),
            ("docker-archive:a b.tar:tool:1", "docker-archive:/home/a b.tar:tool:1"),
            ("./tool.SIF", "/home/tool.SIF"),
        ] {
            let source = read(typed).within(Path::new("/home"));
            assert_eq!((source.to_string(), read(whole)), (whole.into(), source));
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("ubuntu:22.04", "write docker://NAME"),
            ("oras://ghcr.io/a.sif", "write docker://NAME"),
            ("oci-archive:", "write docker://NAME"),
            ("docker://Ubuntu", "lower-case"),
            ("docker://quay.io/a/../b", "lower-case"),
            ("docker://ubuntu:", "its tag"),
            ("docker://ubuntu@sha256:12", "its digest"),
            ("a\n.sif", "control characters"),
        ] {
            assert!(text.parse::<ImageSource>().unwrap_err().to_string().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_fixed_tag_satisfies_the_tag_and_no_other_digest() {
        let fixed = |digit: &str| read(&format!("docker://a:1@sha256:{}", digit.repeat(64)));
        assert!(fixed("1").satisfies(&read("docker://a:1")) && fixed("1").satisfies(&fixed("1")));
        assert!(!fixed("1").satisfies(&fixed("2")) && !fixed("1").satisfies(&read("docker://a")));
    }

    #[test]
    fn a_place_covers_whole_names_only() {
        let ImageSource::Registry(it) = read("docker://quay.io/physics/root") else { panic!() };
        assert!(["quay.io", "quay.io/physics/"].iter().all(|place| it.is_under(place)));
        assert!(!["quay.i", "quay.io/phys", ""].iter().any(|place| it.is_under(place)));
    }
}
