//! How long a migration may wait for locks, and take.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::db) enum Urgency {
    /// Runs wait for it, and their process may soon end.
    Hurried,
    Unhurried,
}
