//! The node agent: keeps holds, installs applications and runs payloads.
