#![cfg(test)]
//! An images directory, and a host that copies from it over the loopback.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use topcluster_model::ImageKey;
use topcluster_protocol::site_image::{ImagePlan, Revision};
use topcluster_protocol::tls::Credential;
use topcluster_revisions::{
    Copies, CopyError, Directory, build_lock, fetch_own_image, read_manifest, record_digests, serve,
};

const MIB: u64 = 1 << 20;
const OLD: &str = "20261225T173226358Z";
const NEW: &str = "20261226T090000001Z";

struct Site {
    root: TempDir,
    credential: Credential,
    copies: Copies,
}

impl Site {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let pem = root.path().join("agents.pem");
        Credential::create(&pem).unwrap();
        let copies = Copies::under(root.path());
        Self { credential: Credential::load(&pem).unwrap(), copies, root }
    }

    fn path(&self, below: &str) -> PathBuf {
        self.root.path().join("images").join(below)
    }

    /// As the first release built it. The disk has 6 MiB of data, a hole of 10 MiB and 3 bytes.
    fn build(&self, revision: &str) -> Arc<Revision> {
        let place = self.path("one").join(revision);
        fs::create_dir_all(&place).unwrap();
        let disk = File::create(place.join("disk.qcow2")).unwrap();
        disk.write_all_at(revision.repeat(6 * MIB as usize / revision.len()).as_bytes(), 0)
            .unwrap();
        disk.write_all_at(b"end", 16 * MIB).unwrap();
        for name in ["vmlinuz", "initrd", "fingerprint"] {
            fs::write(place.join(name), name).unwrap();
        }
        let manifest = format!(
            "format = 1\nos = \"debian-13\"\nrevision = \"{revision}\"\nmode = \"direct\"\n\
             shared = false\ndisk = \"{revision}/disk.qcow2\"\nkernel = \"{revision}/vmlinuz\"\n\
             initrd = \"{revision}/initrd\"\ncommand_line = \"quiet\"\n"
        );
        fs::write(self.path("one/manifest.toml"), manifest).unwrap();
        read_manifest(&self.path("one")).unwrap().revision
    }

    fn disk(&self) -> PathBuf {
        self.path(&format!("one/{OLD}/disk.qcow2"))
    }

    async fn serve(&self) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, disk) = (listener.local_addr().unwrap(), self.disk());
        let whole = watch::channel(vec![read_manifest(&self.path("one")).unwrap()]).1;
        let own = Box::new(move |_: &ImageKey| File::open(&disk));
        tokio::spawn(serve(listener, self.credential.clone(), whole, Some(own)));
        address
    }

    async fn fetch(&self, revision: &Arc<Revision>, from: SocketAddr) -> Result<(), CopyError> {
        self.copies.fetch(revision.clone(), from, &self.credential).await
    }

    #[track_caller]
    fn assert_copied(&self) -> PathBuf {
        let copy = self.copies.list(&ImagePlan::default())[0].manifest().disk;
        assert!(fs::read(&copy).unwrap() == fs::read(self.disk()).unwrap());
        copy
    }

    fn tidy(&self, usable: &[&Arc<Revision>], unused: &Revision) -> Vec<String> {
        let usable = usable.iter().copied().cloned().collect();
        let plan = ImagePlan { usable, unused_originals: vec![unused.id()], ..Default::default() };
        let images = self.path("");
        assert_eq!(Directory(&images).tidy(&plan).len(), 0);
        Directory(&images).survey(&plan).originals.iter().map(|it| it.0.build.to_string()).collect()
    }
}

/// A link to `source` on which each connection is cut after so many bytes.
async fn cut_after(bytes: u64, source: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(source).await.unwrap();
            let ((mut asked, mut answers), (answered, mut questions)) = (near.split(), far.split());
            let mut answered = answered.take(bytes);
            tokio::select! {
                _ = tokio::io::copy(&mut asked, &mut questions) => {}
                _ = tokio::io::copy(&mut answered, &mut answers) => {}
            }
        }
    });
    address
}

#[tokio::test]
async fn a_copy_is_sparse_and_closed_to_the_hosts_users() {
    let site = Site::new();
    let revision = site.build(OLD);
    assert_eq!(revision.made, Duration::from_millis(1_798_219_946_358));
    // The hole takes no room on the link either.
    site.fetch(&revision, cut_after(7 * MIB, site.serve().await).await).await.unwrap();
    let copy = site.assert_copied().metadata().unwrap();
    assert!(copy.blocks() * 512 < 7 * MIB, "{copy:?}");
    assert_eq!(copy.mode() & 0o777, 0o400);
}

#[tokio::test]
async fn an_own_image_takes_the_same_way() {
    let (site, key) = (Site::new(), ImageKey { owner: "al".into(), digest: "sha256:1".into() });
    site.build(OLD);
    let (path, from) = (site.root.path().join("own"), site.serve().await);
    fetch_own_image(from, &site.credential, &key, File::create(&path).unwrap()).await.unwrap();
    assert!(fs::read(path).unwrap() == fs::read(site.disk()).unwrap());
}

#[tokio::test]
async fn a_copy_that_is_cut_goes_on_where_it_stopped() {
    let site = Site::new();
    let revision = site.build(OLD);
    let link = cut_after(5 * MIB / 2, site.serve().await).await;
    for reached in [2 * MIB, 4 * MIB] {
        assert!(site.fetch(&revision, link).await.unwrap_err().is_the_sources());
        assert_eq!(site.copies.copied_bytes(&revision.id()), reached);
        assert_eq!(site.copies.list(&ImagePlan::default()), []);
    }
    site.fetch(&revision, link).await.unwrap();
    site.assert_copied();
}

#[tokio::test]
async fn a_damaged_source_and_a_damaged_partial_copy_are_found_out() {
    let site = Site::new();
    let revision = site.build(OLD);
    record_digests(&site.disk().with_file_name(""), &[site.disk()]).unwrap();
    let (source, disk) = (site.serve().await, File::options().write(true).open(site.disk()));
    let disk = disk.unwrap();
    disk.write_all_at(b"!", 0).unwrap();
    assert!(matches!(site.fetch(&revision, source).await, Err(CopyError::Digest("disk.qcow2"))));
    assert_eq!(site.copies.list(&ImagePlan::default()), []);

    site.fetch(&revision, cut_after(3 * MIB, source).await).await.unwrap_err();
    disk.write_all_at(b"2", 0).unwrap();
    assert!(matches!(site.fetch(&revision, source).await, Err(CopyError::Digest(_))));
    site.fetch(&revision, source).await.unwrap();
    site.assert_copied();
}

#[tokio::test]
async fn a_partial_copy_stays_only_while_its_revision_is_wanted() {
    let site = Site::new();
    let (revision, source) = (site.build(OLD), site.serve().await);
    site.fetch(&revision, cut_after(3 * MIB, source).await).await.unwrap_err();
    let left = |plan: &ImagePlan| {
        assert_eq!(site.copies.tidy(plan, |_| false).len(), 0);
        (site.copies.copied_bytes(&revision.id()), site.copies.list(plan).len())
    };
    assert_eq!(
        left(&ImagePlan { coming: vec![revision.clone()], ..Default::default() }),
        (2 * MIB, 0)
    );
    assert_eq!(left(&ImagePlan::default()), (0, 0));
    site.fetch(&revision, source).await.unwrap();
    assert_eq!(left(&ImagePlan::default()), (0, 1));
    assert_eq!(
        left(&ImagePlan { unused_copies: vec![revision.id()], ..Default::default() }),
        (0, 0)
    );
}

#[test]
fn deleting_the_latest_revision_leaves_a_manifest_of_the_one_in_use() {
    let site = Site::new();
    let (old, new) = (site.build(OLD), site.build(NEW));
    assert_eq!(site.tidy(&[&old], &new), [OLD]);
    assert_eq!(read_manifest(&site.path("one")).unwrap().revision.manifest, old.manifest);
    assert_eq!(site.tidy(&[], &old).len(), 0);
    assert!(!site.path("one").exists());
}

#[test]
fn nothing_is_deleted_during_a_build_or_from_under_another_image() {
    let site = Site::new();
    let (old, new) = (site.build(OLD), site.build(NEW));
    fs::create_dir(site.path(".build")).unwrap();
    let lock = File::create(build_lock(&site.path(""), "one")).unwrap();
    lock.lock().unwrap();
    assert_eq!(site.tidy(&[&new], &old), [OLD, NEW]);
    drop(lock);

    symlink("one", site.path("stable")).unwrap();
    assert_eq!(site.tidy(&[&new], &old), [OLD, NEW, OLD, NEW]);
    fs::remove_file(site.path("stable")).unwrap();

    fs::create_dir(site.path("variant")).unwrap();
    let text = fs::read_to_string(site.path("one/manifest.toml")).unwrap();
    let text = text.replace(&format!("{NEW}/"), &format!("../one/{OLD}/"));
    fs::write(site.path("variant/manifest.toml"), text).unwrap();
    assert_eq!(site.tidy(&[&new], &old), [OLD, NEW]);
    fs::write(site.path("variant/manifest.toml"), "half saved").unwrap();
    assert_eq!(site.tidy(&[&new], &old), [OLD, NEW]);
    fs::remove_dir_all(site.path("variant")).unwrap();

    let (place, archive) = (site.path("one").join(OLD), site.root.path().join("archive"));
    fs::rename(&place, &archive).unwrap();
    symlink(&archive, &place).unwrap();
    site.tidy(&[&new], &old);
    fs::remove_file(&place).unwrap();
    fs::rename(archive, &place).unwrap();
    assert!(place.join("disk.qcow2").exists());
    assert_eq!(site.tidy(&[&new], &old), [NEW]);
}

#[test]
fn a_revision_that_is_still_being_copied_by_hand_is_not_whole() {
    let site = Site::new();
    let (old, images) = (site.build(OLD), site.path(""));
    site.build(NEW);
    let plan = ImagePlan { usable: vec![old], ..Default::default() };
    assert_eq!(Directory(&images).survey(&plan).others.len(), 1);
    File::options().write(true).open(site.disk()).unwrap().set_len(MIB).unwrap();
    assert_eq!(Directory(&images).survey(&plan).others, []);
}

#[test]
fn a_manifest_that_was_saved_on_windows_is_the_same() {
    let site = Site::new();
    let (revision, path) = (site.build(OLD), site.path("one/manifest.toml"));
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(read_manifest(&site.path("one")).unwrap().revision.manifest, revision.manifest);
}
