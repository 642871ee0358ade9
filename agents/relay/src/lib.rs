//! The part of the host agent that needs no hypervisor.
