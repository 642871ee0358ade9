//! A VM as libvirt describes it.

use std::net::Ipv4Addr;
use std::path::Path;

use quick_xml::escape::escape;
use topcluster_model::{Hardware, RunMode, VmId};
use topcluster_protocol::guest::{
    AGENT_DISK_SERIAL, Boot, Firmware, ImageManifest, KEY_DISK_SERIAL, OWN_IMAGE_SERIAL, PORT_NAME,
};
use topcluster_protocol::host::Accelerator;

use super::dir::VmDir;
use super::tsc;
use crate::addresses::{mac_of, private_mac, private_tap, tap_of};
use crate::hardware;
use crate::libvirt::METADATA_NAMESPACE;

/// x86-64-v2, which EL9 needs. The Intel models of that level would make guests isolate page
/// tables against Meltdown, and emulated AVX is slower than going without.
const EMULATED_CPU: &str = "<cpu mode='custom' match='exact' check='none'>
    <model fallback='forbid'>qemu64</model>
    <feature policy='require' name='ssse3'/>
    <feature policy='require' name='sse4.1'/>
    <feature policy='require' name='sse4.2'/>
    <feature policy='require' name='popcnt'/>
    <feature policy='require' name='lahf_lm'/>
  </cpu>";

/// By default the cache grows to 1 GiB, far beyond the memory that is reserved for QEMU.
const TRANSLATION_CACHE: &str = "<tcg><tb-cache unit='MiB'>64</tb-cache></tcg>";

pub(super) struct DomainSpec<'a> {
    pub(super) name: &'a str,
    pub(super) uuid: &'a str,
    /// Tells this agent's domains from all others.
    pub(super) mark: &'a str,
    pub(super) cores: u32,
    pub(super) memory_mib: u64,
    pub(super) accelerator: Accelerator,
    pub(super) image: &'a ImageManifest,
    pub(super) dir: &'a VmDir,
    /// Absent in a probe boot.
    pub(super) interface: Option<Interface<'a>>,
    pub(super) has_own_image: bool,
    /// Without it, the VM has all that this host's CPU and QEMU can do.
    pub(super) hardware: Option<&'a Hardware>,
}

#[derive(Clone, Copy)]
pub(super) enum Interface<'a> {
    Bridged(&'a str, Ipv4Addr),
    Routed { vm: VmId, booted_as: VmId },
}

impl DomainSpec<'_> {
    pub(super) fn xml(&self) -> String {
        let Self { cores, memory_mib, image, dir, .. } = self;
        let (kind, features, cpu) = match (self.accelerator, self.hardware) {
            (Accelerator::Kvm, None) => ("kvm", "", "<cpu mode='host-passthrough'/>".into()),
            (Accelerator::Kvm, Some(named)) => ("kvm", "", named_cpu(hardware::model(named))),
            (Accelerator::Tcg, _) => ("qemu", TRANSLATION_CACHE, EMULATED_CPU.into()),
        };
        let (os, video) = boot_elements(self);
        let own_image =
            self.has_own_image.then(|| read_only_disk(&dir.own_image(), "vdd", OWN_IMAGE_SERIAL));
        // A resumable VM is never registered, and must have the same devices on every host.
        let key_disk = (image.mode == RunMode::Registered && self.hardware.is_none())
            .then(|| read_only_disk(&dir.key_disk(), "vdc", KEY_DISK_SERIAL));
        // The disk's cache is `unsafe` because no VM is used again after its host has crashed.
        format!(
            "<domain type='{kind}'>
  <name>{name}</name>
  <uuid>{uuid}</uuid>
  <metadata>
    <topcluster:agent xmlns:topcluster='{METADATA_NAMESPACE}'>{mark}</topcluster:agent>
  </metadata>
  <memory unit='MiB'>{memory_mib}</memory>
  <vcpu>{cores}</vcpu>
  {os}
  <features><acpi/><apic/>{features}</features>
  {cpu}
  <clock offset='utc'/>
  <on_poweroff>destroy</on_poweroff>
  <on_reboot>destroy</on_reboot>
  <on_crash>destroy</on_crash>
  <devices>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2' cache='unsafe' discard='unmap'/>
      <source file='{disk}'/>
      <backingStore type='file'>
        <format type='qcow2'/>
        <source file='{base}'/>
        <backingStore/>
      </backingStore>
      <target dev='vda' bus='virtio'/>
    </disk>
    {agent_disk}
    {key_disk}
    {own_image}
    <controller type='virtio-serial' ports='2'/>
    <channel type='unix'>
      <source mode='bind' path='{port}'/>
      <target type='virtio' name='{PORT_NAME}'/>
    </channel>
    <serial type='unix'><source mode='bind' path='{console}'/></serial>
    {interface}
    {video}
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
  </devices>
</domain>",
            name = escape(self.name),
            uuid = escape(self.uuid),
            mark = escape(self.mark),
            disk = quoted(&dir.disk()),
            base = quoted(&image.disk),
            agent_disk = read_only_disk(&dir.agent_disk(), "vdb", AGENT_DISK_SERIAL),
            key_disk = key_disk.unwrap_or_default(),
            own_image = own_image.unwrap_or_default(),
            port = quoted(&dir.port()),
            console = quoted(&dir.console()),
            interface = self.interface.map(interface).unwrap_or_default(),
        )
    }
}

/// libvirt's own check refuses models that QEMU has reported as usable.
fn named_cpu(model: &str) -> String {
    let model = format!("<model fallback='forbid'>{}</model>", escape(model));
    format!("<cpu mode='custom' match='exact' check='none'>{model}</cpu>")
}

/// Some images' GRUB does not start without a screen.
const VIDEO: &str = "<video><model type='vga'/></video>";

fn boot_elements(spec: &DomainSpec) -> (String, &'static str) {
    let &DomainSpec { image: ImageManifest { boot, .. }, accelerator, dir, .. } = spec;
    let machine = |name: &str| format!("<type arch='x86_64' machine='{}'>hvm</type>", escape(name));
    let (pc, q35) = spec.hardware.map_or(("pc", "q35"), |it| (&it.pc, &it.q35));
    match boot {
        Boot::Kernel { kernel, initrd, command_line } => {
            let (pc, kernel, initrd) = (machine(pc), quoted(kernel), quoted(initrd));
            // KVM tells a guest its counter's rate. An emulated one would measure it, and on a busy
            // host get a clock that runs several times too fast.
            let rate = match accelerator {
                Accelerator::Kvm => String::new(),
                Accelerator::Tcg => format!("tsc_early_khz={} ", *tsc::KHZ),
            };
            // Programs with glibc 2.13 or older, as in CentOS 6, crash without this.
            let old_calls = if spec.has_own_image { "vsyscall=emulate " } else { "" };
            let os = format!(
                "<os>{pc}<kernel>{kernel}</kernel><initrd>{initrd}</initrd><cmdline>{rate}{old_calls}{}</cmdline></os>",
                escape(command_line)
            );
            (os, "")
        }
        Boot::Disk { firmware: Firmware::Bios } => (format!("<os>{}</os>", machine(pc)), VIDEO),
        // Some distributions build OVMF for Q35 only.
        Boot::Disk { firmware: Firmware::Uefi } => {
            let (q35, variables) = (machine(q35), quoted(&dir.firmware_variables()));
            let unsigned = "<firmware><feature name='secure-boot' enabled='no'/></firmware>";
            (format!("<os firmware='efi'>{q35}{unsigned}<nvram>{variables}</nvram></os>"), VIDEO)
        }
    }
}

fn read_only_disk(path: &Path, device: &str, serial: &str) -> String {
    format!(
        "<disk type='file' device='disk'>
      <driver name='qemu' type='raw'/>
      <source file='{}'/>
      <target dev='{device}' bus='virtio'/>
      <serial>{serial}</serial>
      <readonly/>
    </disk>",
        quoted(path)
    )
}

fn interface(interface: Interface) -> String {
    let (kind, source, mac, tap) = match interface {
        Interface::Bridged(bridge, address) => {
            let source = format!("<source bridge='{}'/>", escape(bridge));
            ("bridge", source, mac_of(address), tap_of(address))
        }
        Interface::Routed { vm, booted_as } => {
            ("ethernet", String::new(), private_mac(booted_as), private_tap(vm))
        }
    };
    format!(
        "<interface type='{kind}'>
      {source}
      <mac address='{}'/>
      <target dev='{tap}'/>
      <model type='virtio'/>
      <rom enabled='no'/>
    </interface>",
        mac.map(|byte| format!("{byte:02x}")).join(":")
    )
}

fn quoted(path: &Path) -> String {
    escape(path.to_string_lossy()).into_owned()
}

#[cfg(test)]
mod tests {
    use quick_xml::Reader;
    use quick_xml::events::Event;

    use super::*;

    fn elements_with(text: &str) -> Vec<Vec<u8>> {
        let image = ImageManifest {
            format: 1,
            os: text.into(),
            revision: text.into(),
            mode: RunMode::Registered,
            slurmd: None,
            shared: false,
            disk: text.into(),
            groups: Vec::new(),
            boot: Boot::Kernel {
                kernel: text.into(),
                initrd: text.into(),
                command_line: text.into(),
            },
        };
        let domain = DomainSpec {
            name: text,
            uuid: text,
            mark: text,
            cores: 1,
            memory_mib: 256,
            accelerator: Accelerator::Tcg,
            image: &image,
            dir: &VmDir::at(text.into()),
            interface: Some(Interface::Bridged(text, Ipv4Addr::new(10, 77, 1, 10))),
            has_own_image: true,
            hardware: None,
        };
        let xml = domain.xml();
        assert!(xml.contains("52:54:0a:4d:01:0a"));
        assert!(xml.contains(&format!("<cmdline>tsc_early_khz={} ", *tsc::KHZ)));
        let (mut reader, mut names) = (Reader::from_str(&xml), Vec::new());
        loop {
            match reader.read_event().unwrap() {
                Event::Start(tag) | Event::Empty(tag) => names.push(tag.name().0.to_vec()),
                Event::Eof => return names,
                _ => {}
            }
        }
    }

    #[test]
    fn no_name_or_path_adds_an_element() {
        assert_eq!(elements_with("'/><hostdev/>&\""), elements_with("plain"));
    }
}
