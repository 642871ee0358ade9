//! The plug-in for Slurm 22.05.

topcluster_spank::plugin!(22, 5);
