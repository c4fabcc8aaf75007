//! Reads the outcome of a job, a stage or a task from what its code returns.

use std::convert::Infallible;
use std::error::Error;
use std::fmt::Display;
use std::ops::Deref;

use gobblin_core::support::text;

use super::render::render;

/// What a function beneath an attribute may return.
#[diagnostic::on_unimplemented(
    message = "a job, a stage or a task cannot return `{Self}`",
    label = "this does not tell whether the work succeeded",
    note = "return `()`, or a `Result` whose error implements `Display`"
)]
pub trait Outcome {
    /// The type of its error.
    type Error;

    /// The error, if the work has failed.
    fn error(&self) -> Option<&Self::Error>;
}

impl Outcome for () {
    type Error = Infallible;

    fn error(&self) -> Option<&Infallible> {
        None
    }
}

impl<T, E: Display> Outcome for Result<T, E> {
    type Error = E;

    fn error(&self) -> Option<&E> {
        self.as_ref().err()
    }
}

/// The alternate form, in which `anyhow` and `eyre` list their causes.
pub(super) fn describe<E: Display + ?Sized>(error: &E) -> String {
    render(format_args!("{error:#}"))
}

/// An error, which `(&&&Cause(error)).describe()` turns into text with as many causes as its type can give.
///
/// Method resolution takes references off until a trait applies, so it tries the three below in their order.
pub struct Cause<'a, E>(pub &'a E);

/// For a standard error.
pub trait DescribeError {
    /// The error with its sources.
    fn describe(&self) -> String;
}

impl<E: Error> DescribeError for &&Cause<'_, E> {
    fn describe(&self) -> String {
        text::add_causes(describe(self.0), self.0.source())
    }
}

/// For a pointer to a standard error, such as `Box<dyn Error>`.
pub trait DescribePointer {
    /// The error with its sources.
    fn describe(&self) -> String;
}

impl<E: Display + Deref<Target: Error>> DescribePointer for &Cause<'_, E> {
    fn describe(&self) -> String {
        text::add_causes(describe(self.0), (**self.0).source())
    }
}

/// For any other error.
pub trait DescribeDisplay {
    /// The error's text.
    fn describe(&self) -> String;
}

impl<E: Display> DescribeDisplay for Cause<'_, E> {
    fn describe(&self) -> String {
        describe(self.0)
    }
}
