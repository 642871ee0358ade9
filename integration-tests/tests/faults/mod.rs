//! Faults of the site, and what must survive them.

mod backup;
mod chaos;
mod disks;
mod formats;
mod guests;
mod restarts;
mod scheduler;
mod standby;
mod support;
