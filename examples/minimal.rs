use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

fn main() -> anyhow::Result<()> {
    let _monitor = gobblin_otel::init()?;
    let files: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    ingest(&files)
}

#[tracing::instrument(skip_all, fields(gobblin.job = "orders"), err)]
fn ingest(files: &[PathBuf]) -> anyhow::Result<()> {
    files.par_iter().try_for_each(|file| load(file))
}

#[tracing::instrument(skip_all, fields(gobblin.task = %file.display()), err)]
fn load(file: &Path) -> anyhow::Result<()> {
    let counter = gobblin_otel::counter();
    for line in BufReader::new(File::open(file)?).lines() {
        counter.add_record(line?.len());
    }
    Ok(())
}
