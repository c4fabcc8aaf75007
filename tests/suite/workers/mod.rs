//! One run across many processes.

mod awaiting;
#[cfg(unix)]
mod clocks;
mod engines;
mod exec;
mod identity;
mod shared_runs;
mod slurm;
