//! The extension point: a destination of the user's own.

use std::error::Error;
use std::fmt;

use gobblin_core::model::report::Report;

type Cause = Box<dyn Error + Send + Sync>;

/// Receives the report of each run that ends.
///
/// A report comes at least once: again after a crash, or in the next run of the same program if
/// this one could not deliver it. Use [`Report::job_id`] to recognise a repeat. Each sink is
/// called on a thread apart from the pipeline's, so it may block. A panic counts as a
/// [permanent](SinkError::permanent) error.
///
/// Closures are sinks.
pub trait Sink: Send + 'static {
    /// Delivers one report.
    fn deliver(&mut self, report: &Report) -> Result<(), SinkError>;
}

impl<F> Sink for F
where
    F: FnMut(&Report) -> Result<(), SinkError> + Send + 'static,
{
    fn deliver(&mut self, report: &Report) -> Result<(), SinkError> {
        self(report)
    }
}

/// Why a [`Sink`] did not take a report, and whether to try again.
#[derive(Debug)]
pub struct SinkError {
    permanent: bool,
    cause: Cause,
}

impl SinkError {
    /// An outage: the same report comes again after a pause, and later ones wait behind it.
    pub fn retry(cause: impl Into<Cause>) -> Self {
        Self { permanent: false, cause: cause.into() }
    }

    /// A refusal: the report is set aside and counted, and the next one comes.
    pub fn permanent(cause: impl Into<Cause>) -> Self {
        Self { permanent: true, cause: cause.into() }
    }

    /// Whether this is a refusal rather than an outage.
    pub fn is_permanent(&self) -> bool {
        self.permanent
    }
}

impl fmt::Display for SinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for SinkError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}
