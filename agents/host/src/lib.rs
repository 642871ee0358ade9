//! The host agent: VMs through libvirt.
