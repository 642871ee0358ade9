//! Whether VMs can start here.

use std::fs;
use std::path::Path;

use quick_xml::escape::escape;
use topcluster_doctor::Report;
use topcluster_machine::SlurmRelease;
use topcluster_protocol::host::Accelerator;
use topcluster_revisions::Copies;
use virt::connect::Connect;
use virt::domain::Domain;

use super::distribution::Distribution;
use super::selinux;
use crate::bridge::Bridge;
use crate::config::VmConfig;
use crate::libvirt::{Libvirt, LibvirtError};
use crate::vm::DomainLogs;
use crate::{accelerator, images, router};

pub(super) async fn examine(config: &VmConfig, state_dir: &Path, report: &mut Report) {
    let distribution = Distribution::of_this_host();
    report.check_program("qemu-img", "makes VMs' disks", distribution.qemu_img);
    report.check_program("tc", "fences in guests' networks", distribution.tc);
    examine_images(&config.images, state_dir, report);
    selinux::examine(&config.images, state_dir, report);
    let libvirt = Libvirt::new(&config.libvirt);
    let qemu = match libvirt.qemu_version().await {
        Ok(version) => version,
        Err(error) => return report.fail("libvirt", error, distribution.install_libvirt),
    };
    let (major, minor) = (qemu / 1_000_000, qemu / 1000 % 1000);
    report.ok("libvirt", format!("{} has QEMU {major}.{minor}", config.libvirt));
    match &config.bridge {
        Some(bridge) => {
            examine_bridge(&libvirt, &bridge.name, report).await;
            examine_gateway(bridge, report);
        }
        None => examine_routers(report).await,
    }
    examine_accelerator(config, &accelerator::cache_path(config, state_dir), qemu, report);
}

fn examine_gateway(bridge: &Bridge, report: &mut Report) {
    match bridge.gateway() {
        Some(gateway) => {
            report.ok("gateway", format!("guests reach other subnets through {gateway}"))
        }
        None => report.off(
            "gateway",
            "guests reach only their own subnet, and cannot dial back to a login node outside it",
            "# Under [vms], name a router in the guests' subnet:\ngateway = \"ADDRESS\"",
        ),
    }
}

async fn examine_routers(report: &mut Report) {
    match router::rehearse().await {
        Ok(()) => report.ok("network", "there is no bridge, so each job has a private network"),
        Err(error) => report.fail(
            "network",
            format!("a VM cannot have a router: {error}"),
            "modprobe -a tun sch_ingress cls_bpf act_mirred",
        ),
    }
}

fn examine_images(directory: &Path, state_dir: &Path, report: &mut Report) {
    let build = format!("topcluster image build debian-13 --images {}", directory.display());
    let (mut images, faults) = images::scan(directory);
    images.extend(images::named(&Copies::under(state_dir).list(&Default::default())));
    let mismatches =
        SlurmRelease::of_controller().map(|release| images::fit_to(&mut images, release));
    for mismatch in mismatches.into_iter().flatten() {
        let fix = "# Build it with `--mode direct`, or from a `--mirror` that has the site's Slurm";
        report.warn("images", mismatch, fix);
    }
    for fault in faults {
        report.warn("images", fault, "# Build or import it again, or delete it");
    }
    match Vec::from_iter(images.into_keys()).join(", ").as_str() {
        "" => report.fail(
            "images",
            format!("{} has none, and none has been copied here", directory.display()),
            build,
        ),
        names => report.ok("images", names),
    }
}

/// Only libvirt knows whether it can use the bridge, so this starts a domain that has no disk,
/// never runs, and ends with the connection.
async fn examine_bridge(libvirt: &Libvirt, bridge: &str, report: &mut Report) {
    let name = format!("topcluster-doctor-{:x}", getrandom::u32().unwrap_or_default());
    let xml = format!(
        "<domain type='qemu'><name>{name}</name><memory unit='MiB'>16</memory>
          <os><type arch='x86_64' machine='pc'>hvm</type></os>
          <devices><interface type='bridge'>
            <source bridge='{}'/><model type='virtio'/><rom enabled='no'/>
          </interface></devices>
        </domain>",
        escape(bridge).replace('\0', "")
    );
    let flags = virt::sys::VIR_DOMAIN_START_PAUSED | virt::sys::VIR_DOMAIN_START_AUTODESTROY;
    let start = move |connection: &Connect| Domain::create_xml(connection, &xml, flags)?.destroy();
    let state = fs::read_to_string(format!("/sys/class/net/{bridge}/flags"));
    let flags =
        state.ok().and_then(|it| i32::from_str_radix(it.trim().strip_prefix("0x")?, 16).ok());
    let started = libvirt.call("start a domain", start).await;
    DomainLogs::of_this_host().remove(&name, None);
    match started {
        Err(ref error @ LibvirtError::Refused(_, ref cause)) if cause.message().contains(bridge) => report.fail(
            "bridge",
            error,
            format!("# And the same in the host's network configuration, with its uplink as a port:\nip link add {bridge} up type bridge"),
        ),
        Err(error) => {
            let unit = Distribution::of_this_host().libvirt_unit;
            report.fail("libvirt", error, format!("# Its log says more:\njournalctl -u {unit}"));
        }
        Ok(()) if flags.is_some_and(|flags| flags & nix::libc::IFF_UP == 0) => {
            report.fail("bridge", format!("{bridge} is down"), format!("ip link set {bridge} up"));
        }
        Ok(()) => report.ok("bridge", format!("libvirt can plug a guest into {bridge}")),
    }
}

fn examine_accelerator(config: &VmConfig, cache: &Path, qemu: u32, report: &mut Report) {
    let slow = "VMs are emulated, and many times slower";
    let enable =
        "# Turn on VT-x or AMD-V in the firmware, then:\nmodprobe kvm_intel || modprobe kvm_amd";
    let has_device = Path::new("/dev/kvm").exists();
    match (config.fixed_accelerator(), accelerator::cached(cache, qemu)) {
        (Some(Accelerator::Kvm), _) if !has_device => {
            report.fail("accelerator", "is set to kvm, but there is no /dev/kvm", enable);
        }
        (Some(Accelerator::Tcg), _) => {
            let fix = "# Under [vms]:\naccelerator = \"auto\"";
            report.warn("accelerator", format!("is set to tcg, so {slow}"), fix);
        }
        (Some(Accelerator::Kvm), _) => report.ok("accelerator", "is set to kvm"),
        (None, Some(Accelerator::Kvm)) => report.ok("accelerator", "a guest has booted with KVM"),
        _ if !has_device => report.warn("accelerator", format!("there is no /dev/kvm, so {slow}"), enable),
        (None, Some(Accelerator::Tcg)) => report.warn(
            "accelerator",
            format!("a guest did not boot with KVM, so {slow}"),
            format!(
                "# Let QEMU's user open /dev/kvm; inside a VM, turn on nesting. Before restarting the agent:\nrm {}",
                cache.display()
            ),
        ),
        (None, None) => report.ok("accelerator", "/dev/kvm exists, and the agent will try it with a boot"),
    }
}
