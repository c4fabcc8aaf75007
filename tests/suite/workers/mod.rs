//! One run across many processes.

mod awaiting;
mod engines;
mod exec;
mod identity;
mod shared_runs;
mod slurm;
