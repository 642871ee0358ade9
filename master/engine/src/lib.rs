//! Every decision about jobs, VMs and applications, without I/O or a clock.
