//! How a domain starts: from a kernel that QEMU loads, or through firmware and the disk's bootloader.

use quick_xml::escape::escape;
use topcluster_protocol::guest::{Boot, Firmware};

use crate::domain_xml::quoted;
use crate::vm::VmDir;

/// Nobody sees it, but some images' GRUB does not start without a screen.
const VIDEO: &str = "<video><model type='vga'/></video>";

/// The domain's `<os>` element, and the devices that this way of booting needs.
pub(crate) fn elements(boot: &Boot, dir: &VmDir) -> (String, &'static str) {
    let machine = |name| format!("<type arch='x86_64' machine='{name}'>hvm</type>");
    match boot {
        Boot::Kernel { kernel, initrd, command_line } => {
            let (pc, kernel, initrd) = (machine("pc"), quoted(kernel), quoted(initrd));
            let os = format!(
                "<os>{pc}<kernel>{kernel}</kernel><initrd>{initrd}</initrd><cmdline>{}</cmdline></os>",
                escape(command_line)
            );
            (os, "")
        }
        Boot::Disk { firmware: Firmware::Bios } => (format!("<os>{}</os>", machine("pc")), VIDEO),
        // Some distributions build OVMF for Q35 only.
        Boot::Disk { firmware: Firmware::Uefi } => {
            let (q35, variables) = (machine("q35"), quoted(&dir.firmware_variables()));
            let unsigned = "<firmware><feature name='secure-boot' enabled='no'/></firmware>";
            (format!("<os firmware='efi'>{q35}{unsigned}<nvram>{variables}</nvram></os>"), VIDEO)
        }
    }
}
