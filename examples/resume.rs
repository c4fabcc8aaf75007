use std::path::Path;

fn main() -> anyhow::Result<()> {
    let builder = gobblin_otel::builder();
    let history = builder.history()?;
    let _monitor = builder.init()?;
    let last_file = history.job_cursor("inbox")?;
    load_after(last_file.as_deref())
}

/// Loads the files in `inbox` whose names sort after `last_file`.
#[gobblin_otel::job("inbox")]
fn load_after(last_file: Option<&str>) -> anyhow::Result<()> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir("inbox")? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    for name in names.iter().filter(|name| Some(name.as_str()) > last_file) {
        load(name)?;
        tracing::info!(gobblin.cursor = name);
    }
    Ok(())
}

#[gobblin_otel::task(name)]
fn load(name: &str) -> anyhow::Result<()> {
    let text = std::fs::read_to_string(Path::new("inbox").join(name))?;
    gobblin_otel::counter().add_records(text.lines().count() as u64);
    println!("loaded {name}");
    Ok(())
}
