//! What a shutdown asks of everything that delivers on a thread of its own.

use gobblin_journal::delivery::Outbox;

/// Something that delivers on a thread of its own. None of these calls blocks for long.
pub(crate) trait Drain: Send + Sync {
    /// Nothing more will come, so hurry.
    fn close(&self);
    /// Whether everything is delivered, or there is no point in waiting any longer.
    fn is_done(&self) -> bool;
    /// Whether it has yet to put on the disk what would then outlast the process.
    fn is_saving(&self) -> bool {
        false
    }
    /// Gives up, counts what is left, and says why it was left.
    fn stop(&self) -> Vec<String>;
}

impl Drain for std::sync::Arc<Outbox> {
    fn close(&self) {
        Outbox::close(self);
    }

    fn is_done(&self) -> bool {
        Outbox::is_done(self)
    }

    fn is_saving(&self) -> bool {
        Outbox::is_saving(self)
    }

    fn stop(&self) -> Vec<String> {
        Outbox::stop(self)
    }
}
