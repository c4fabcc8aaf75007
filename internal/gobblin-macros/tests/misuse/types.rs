struct Opaque;

#[gobblin_otel::job]
fn no_outcome() -> Option<u32> {
    None
}

#[gobblin_otel::task]
async fn no_outcome_in_a_future() -> u32 {
    0
}

#[gobblin_otel::task]
fn error_with_no_text() -> Result<(), Opaque> {
    Ok(())
}

#[gobblin_otel::task(file)]
fn name_with_no_text(file: Opaque) {}

#[gobblin_otel::task(fields(%file))]
fn field_with_no_text(file: Opaque) {}

fn main() {}
