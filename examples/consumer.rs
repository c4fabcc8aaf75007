use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::time::Duration;

use anyhow::Context;
use gobblin_otel::History;

fn main() -> anyhow::Result<()> {
    let topic = std::env::args().nth(1).context("name a file to follow")?;
    let builder = gobblin_otel::builder().set("shutdown.on.signal", true);
    let history = builder.history()?;
    let _monitor = builder.init()?;
    consume(&history, &topic)
}

#[gobblin_otel::job("consumer")]
fn consume(history: &History, topic: &str) -> anyhow::Result<()> {
    let mut offset: u64 = match history.job_cursor("consumer")? {
        Some(checkpoint) => checkpoint.parse()?,
        None => 0,
    };
    let mut messages = BufReader::new(File::open(topic)?);
    messages.seek(SeekFrom::Start(offset))?;
    let counter = gobblin_otel::counter();
    let mut message = Vec::new();
    loop {
        messages.read_until(b'\n', &mut message)?;
        if !message.ends_with(b"\n") {
            std::thread::sleep(Duration::from_millis(100));
            continue;
        }
        std::io::stdout().write_all(&message)?;
        counter.add_record(message.len());
        // The message has been handled, so no later run needs it.
        offset += message.len() as u64;
        tracing::info!(gobblin.checkpoint = offset);
        message.clear();
    }
}
