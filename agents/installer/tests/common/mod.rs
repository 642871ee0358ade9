use std::fs::{self, File};
use std::io;
use std::path::Path;

use topcluster_addl::{Bundle, Catalog, Installation, Package, Platform, Target, Template};
use topcluster_installer::Surroundings;

/// A node with no master: it downloads for itself.
#[derive(Default)]
pub(crate) struct Alone {
    pub log: String,
}

impl Surroundings for Alone {
    fn fetch(&mut self, package: &Package, into: &mut File) -> io::Result<()> {
        Ok(topcluster_fetch::download(package, into)?)
    }

    fn barrier(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn log(&mut self, text: &[u8]) {
        self.log += &String::from_utf8_lossy(text);
    }
}

pub(crate) fn installation_of(file: &Path, root: &Path) -> Installation {
    let template = Template::resolve(&Bundle::gather(file).unwrap()).unwrap();
    let stack = Catalog::from_iter([template.clone()]).stack(template.name(), None).unwrap();
    let platform = Platform { os: "debian-12".into(), architecture: "x86_64".into() };
    stack.installation(0, &Target { platform, root: root.into(), values: [].into() }).unwrap()
}

/// Writes the template into `directory`, for which `DIR` stands. The root is `DIR/the apps`.
pub(crate) fn installation(directory: &Path, body: &str) -> Installation {
    let file = directory.join("app.addl");
    let body = body.replace("DIR", directory.to_str().unwrap());
    fs::write(&file, format!("<top name='app' version='1'>{body}</top>")).unwrap();
    installation_of(&file, &directory.join("the apps"))
}
