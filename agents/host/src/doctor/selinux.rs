//! Whether SELinux lets libvirt and QEMU use the images and the VMs' files.

use std::fs;
use std::path::Path;

use topcluster_doctor::Report;

const SELINUX: &str = "/sys/fs/selinux";
const MODULE: &str = "/usr/share/selinux/packages/topcluster.cil";

/// A directory as `packaging/topcluster.cil` labels it.
struct Labelled {
    default: &'static str,
    wanted: &'static str,
}

const IMAGES: Labelled =
    Labelled { default: "/var/lib/topcluster-images", wanted: "virt_content_t" };
const STATE: Labelled = Labelled { default: "/var/lib/topcluster-host", wanted: "virt_image_t" };

pub(super) fn examine(images: &Path, state_dir: &Path, report: &mut Report) {
    let selinux = Path::new(SELINUX);
    if !is_on(selinux, "enforce") {
        return;
    }
    for (directory, kind) in [(images, IMAGES), (state_dir, STATE)] {
        // A directory that is yet to be made will have its parent's label.
        let label = |path| xattr::get_deref(path, "security.selinux").ok().flatten();
        let label = directory.ancestors().find_map(label).unwrap_or_default();
        judge(selinux, directory, &kind, &String::from_utf8_lossy(&label), report);
    }
    report.otherwise_ok("SELinux", "enforces, and the images and VMs have libvirt's labels");
}

fn judge(selinux: &Path, directory: &Path, kind: &Labelled, label: &str, report: &mut Report) {
    let (shown, found) = (directory.display(), label.split(':').nth(2).unwrap_or("unlabelled"));
    // These are the types of file systems that hold no labels.
    let boolean = match found {
        "nfs_t" => "virt_use_nfs",
        "fusefs_t" => "virt_use_fusefs",
        "cifs_t" => "virt_use_samba",
        "virt_content_t" | "virt_image_t" => return,
        _ => {
            let detail = format!("{shown} is {found}, and libvirt expects {}", kind.wanted);
            return report.warn("SELinux", detail, relabelling(directory, kind));
        }
    };
    if !is_on(selinux, &format!("booleans/{boolean}")) {
        let detail = format!("{shown} is {found}, which QEMU may not use without {boolean}");
        report.fail("SELinux", detail, format!("setsebool -P {boolean} on"));
    }
}

fn relabelling(directory: &Path, kind: &Labelled) -> String {
    let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    // Labels go by the path without links.
    let real = directory.canonicalize().unwrap_or_else(|_| directory.components().collect());
    let path = real.to_string_lossy();
    let rule = if path == kind.default {
        format!("semodule --priority 200 --install {MODULE}")
    } else {
        let escape =
            |it: char| r"\.^$*+?()[]{}|".contains(it).then_some('\\').into_iter().chain([it]);
        let pattern =
            String::from_iter(path.chars().flat_map(escape)).replace(' ', r"\s") + "(/.*)?";
        format!("semanage fcontext --add --type {} {}", kind.wanted, quoted(&pattern))
    };
    format!("{rule}\nmkdir -p {0} && restorecon -R {0}", quoted(&path))
}

/// A boolean's file has the value in force, and then the one that is pending.
fn is_on(selinux: &Path, file: &str) -> bool {
    fs::read_to_string(selinux.join(file)).is_ok_and(|text| text.starts_with('1'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(directory: &str, kind: &Labelled, found: &str, uses_nfs: &str) -> String {
        let selinux = tempfile::tempdir().unwrap();
        fs::create_dir(selinux.path().join("booleans")).unwrap();
        fs::write(selinux.path().join("booleans/virt_use_nfs"), uses_nfs).unwrap();
        let (label, mut report) = (format!("system_u:object_r:{found}:s0\0"), Report::default());
        judge(selinux.path(), Path::new(directory), kind, &label, &mut report);
        report.otherwise_ok("SELinux", "");
        report.to_string()
    }

    #[test]
    fn nfs_fails_only_while_its_boolean_is_off() {
        let off = finding("/images", &IMAGES, "nfs_t", "0 1");
        assert!(off.starts_with("FAIL") && off.contains("setsebool -P virt_use_nfs on"), "{off}");
        assert!(finding("/images", &IMAGES, "nfs_t", "1 1").starts_with("ok"));
    }

    #[test]
    fn a_wrong_label_is_named_with_the_commands_that_correct_it() {
        let usual = finding("/var/lib/topcluster-host/", &STATE, "var_lib_t", "");
        assert!(usual.contains("is var_lib_t, and libvirt expects virt_image_t"), "{usual}");
        assert!(
            usual.contains(MODULE) && usual.contains("restorecon -R /var/lib/topcluster-host\n")
        );
        let other = finding("/no such/v1.2", &IMAGES, "default_t", "");
        let rule = other.lines().nth(1).and_then(shlex::split).unwrap();
        assert_eq!(rule[4..], ["virt_content_t", r"/no\ssuch/v1\.2(/.*)?"]);
        assert!(finding("/images", &IMAGES, "virt_image_t", "").starts_with("ok"));
    }

    #[test]
    fn the_module_gives_the_labels_that_are_looked_for() {
        let module = include_str!("../../../../packaging/topcluster.cil");
        for Labelled { default, wanted } in [IMAGES, STATE] {
            let rule = format!("(filecon \"{default}(/.*)?\" any (system_u object_r {wanted} ");
            assert!(module.contains(&rule), "{rule}");
        }
    }
}
