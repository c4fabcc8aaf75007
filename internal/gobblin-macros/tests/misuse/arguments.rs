#[gobblin_otel::job("orders", attempt = 2)]
fn attempt_of_a_job() {}

#[gobblin_otel::task(name = "eu")]
fn named_name() {}

#[gobblin_otel::task("eu", attempt = 1, attempt = 2)]
fn two_attempts() {}

#[gobblin_otel::stage(skip_all, err)]
fn as_for_instrument() {}

#[gobblin_otel::task(fields(gobblin.task = "eu"))]
fn own_field() {}

#[gobblin_otel::task(fields(region = 1, region = 2))]
fn field_twice() {}

#[gobblin_otel::job]
struct NoFunction;

#[gobblin_otel::task]
const fn constant() {}

#[gobblin_otel::task(%name)]
fn name_as_a_field() {}

fn main() {}
