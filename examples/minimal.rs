use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

fn main() -> anyhow::Result<()> {
    let _monitor = gobblin_otel::init()?;
    let files: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    ingest(&files)
}

#[gobblin_otel::job("orders")]
fn ingest(files: &[PathBuf]) -> anyhow::Result<()> {
    files.par_iter().try_for_each(|file| load(file))
}

#[gobblin_otel::task(file.display())]
fn load(file: &Path) -> anyhow::Result<()> {
    let counter = gobblin_otel::counter();
    for line in BufReader::new(File::open(file)?).lines() {
        counter.add_record(line?.len());
    }
    Ok(())
}
