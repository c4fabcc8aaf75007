//! One run across many processes.

mod engines;
mod exec;
mod shared_runs;
mod slurm;
