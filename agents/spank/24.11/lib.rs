//! The plug-in for Slurm 24.11.

topcluster_spank::plugin!(24, 11);
