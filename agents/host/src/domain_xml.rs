//! A VM as libvirt describes it.

use std::net::Ipv4Addr;
use std::path::Path;

use quick_xml::escape::escape;
use topcluster_model::RunMode;
use topcluster_protocol::guest::{AGENT_DISK_SERIAL, ImageManifest, KEY_DISK_SERIAL, PORT_NAME};

use crate::accelerator::Accelerator;
use crate::addresses::{mac_of, tap_of};
use crate::boot;
use crate::vm::VmDir;

pub(crate) const METADATA_NAMESPACE: &str = "urn:topcluster:vm:1";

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

/// Left alone it grows to 1 GiB, far beyond the memory that is held for QEMU itself.
const TRANSLATION_CACHE: &str = "<tcg><tb-cache unit='MiB'>64</tb-cache></tcg>";

pub(crate) struct Blueprint<'a> {
    pub(crate) name: &'a str,
    pub(crate) uuid: &'a str,
    /// Tells this agent's domains from all others.
    pub(crate) mark: &'a str,
    pub(crate) cores: u32,
    pub(crate) memory_mib: u64,
    pub(crate) accelerator: Accelerator,
    pub(crate) image: &'a ImageManifest,
    pub(crate) dir: &'a VmDir,
    /// The bridge and the address; absent in a probe boot.
    pub(crate) network: Option<(&'a str, Ipv4Addr)>,
}

impl Blueprint<'_> {
    pub(crate) fn xml(&self) -> String {
        let Self { cores, memory_mib, image, dir, .. } = self;
        let (kind, features, cpu) = match self.accelerator {
            Accelerator::Kvm => ("kvm", "", "<cpu mode='host-passthrough'/>"),
            Accelerator::Tcg => ("qemu", TRANSLATION_CACHE, EMULATED_CPU),
        };
        let (os, video) = boot::elements(&image.boot, dir);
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
    <disk type='file' device='disk'>
      <driver name='qemu' type='raw'/>
      <source file='{agent_disk}'/>
      <target dev='vdb' bus='virtio'/>
      <serial>{AGENT_DISK_SERIAL}</serial>
      <readonly/>
    </disk>
    {key_disk}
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
            agent_disk = quoted(&dir.agent_disk()),
            key_disk =
                if image.mode == RunMode::Registered { key_disk(dir) } else { String::new() },
            port = quoted(&dir.port()),
            console = quoted(&dir.console()),
            interface = self.network.map(interface).unwrap_or_default(),
        )
    }
}

fn key_disk(dir: &VmDir) -> String {
    format!(
        "<disk type='file' device='disk'>
      <driver name='qemu' type='raw'/>
      <source file='{}'/>
      <target dev='vdc' bus='virtio'/>
      <serial>{KEY_DISK_SERIAL}</serial>
      <readonly/>
    </disk>",
        quoted(&dir.key_disk())
    )
}

fn interface((bridge, address): (&str, Ipv4Addr)) -> String {
    format!(
        "<interface type='bridge'>
      <source bridge='{}'/>
      <mac address='{}'/>
      <target dev='{}'/>
      <model type='virtio'/>
      <rom enabled='no'/>
    </interface>",
        escape(bridge),
        mac_of(address),
        tap_of(address)
    )
}

pub(crate) fn quoted(path: &Path) -> String {
    escape(path.to_string_lossy()).into_owned()
}

#[cfg(test)]
mod tests {
    use quick_xml::Reader;
    use quick_xml::events::Event;
    use topcluster_protocol::guest::Boot;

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
        let blueprint = Blueprint {
            name: text,
            uuid: text,
            mark: text,
            cores: 1,
            memory_mib: 256,
            accelerator: Accelerator::Tcg,
            image: &image,
            dir: &VmDir::at(text.into()),
            network: Some((text, Ipv4Addr::new(10, 77, 1, 10))),
        };
        let xml = blueprint.xml();
        assert!(xml.contains("52:54:0a:4d:01:0a"));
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
