//! What a host's distribution calls the packages and the daemon that VMs need.

use std::path::Path;

pub(super) struct Distribution {
    pub(super) qemu_img: &'static str,
    pub(super) tc: &'static str,
    /// The commands that install and start libvirt and QEMU.
    pub(super) install_libvirt: &'static str,
    pub(super) libvirt_unit: &'static str,
}

const DEBIAN: Distribution = Distribution {
    qemu_img: "qemu-utils",
    tc: "iproute2",
    install_libvirt: "apt-get install libvirt-daemon-system qemu-system-x86\n\
        systemctl enable --now libvirtd",
    libvirt_unit: "libvirtd",
};

const RED_HAT: Distribution = Distribution {
    qemu_img: "qemu-img",
    tc: "iproute-tc",
    install_libvirt: "dnf install libvirt-daemon-driver-qemu qemu-kvm-core\n\
        systemctl enable --now virtqemud",
    libvirt_unit: "virtqemud",
};

impl Distribution {
    pub(super) fn of_this_host() -> Self {
        if Path::new("/etc/redhat-release").exists() { RED_HAT } else { DEBIAN }
    }
}
