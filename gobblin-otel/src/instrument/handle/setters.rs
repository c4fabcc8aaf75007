//! The methods with which every handle says what a `gobblin.*` field can.

use crate::engine::{Engine, Notes};
use crate::instrument::lookup::engine_of;
use crate::instrument::scope::Scope;

/// Says more of the work, as a `gobblin.*` field would. `fill` runs only if the work is monitored.
pub(super) fn note(scope: &Scope, fill: impl FnOnce(&Engine, &mut Notes)) {
    scope.span.with_subscriber(|(_, dispatch)| {
        let Some(engine) = engine_of(dispatch).filter(|engine| !engine.warn_if_forked()) else { return };
        let mut notes = Notes::default();
        fill(engine, &mut notes);
        scope.unit.note(notes);
    });
}

/// Defines the setters of a handle whose first field is a `Scope`. `$what` names it in the docs.
macro_rules! setters {
    ($what:literal) => {
        #[doc = concat!("Gives the ", $what, " a property, such as one that it has learned on the way.")]
        pub fn set_property(&self, key: &str, value: impl Display) {
            note(&self.0, |engine, notes| {
                notes.properties.extend([engine.secrets().property(key, &render(format_args!("{value}")))]);
            });
        }

        #[doc = concat!("Says where in its source the ", $what, " began. The least value wins.")]
        pub fn set_low_watermark(&self, watermark: i64) {
            note(&self.0, |_, notes| notes.watermarks.low = Some(watermark));
        }

        #[doc = concat!("Says how far in its source the ", $what, " has come. The greatest value wins.")]
        pub fn set_high_watermark(&self, watermark: i64) {
            note(&self.0, |_, notes| notes.watermarks.high = Some(watermark));
        }

        #[doc = concat!("Says how far the ", $what, " has come, as a text of up to 4 KiB. The last one wins.")]
        ///
        /// Record it only once the work before it is safely done: the next run resumes there.
        pub fn set_cursor(&self, cursor: impl Display) {
            note(&self.0, |engine, notes| notes.cursor = Some(engine.cursor(&render(format_args!("{cursor}")))));
        }

        #[doc = concat!("Records a cursor that holds even if the ", $what, " then fails, or its process is killed.")]
        ///
        /// Call it only once the work before it is safely done. It touches only memory, and is on disk within
        /// 200 ms. `History` gives it back as it does a cursor, until a later checkpoint or a committed cursor follows.
        pub fn checkpoint(&self, cursor: impl Display) {
            note(&self.0, |engine, notes| notes.checkpoint = Some(engine.cursor(&render(format_args!("{cursor}")))));
        }

        #[doc = concat!("Says how many records the ", $what, " has in all, for its progress.")]
        pub fn set_expected_records(&self, records: u64) {
            note(&self.0, |_, notes| notes.expected.records = Some(records));
        }

        #[doc = concat!("Says how many bytes the ", $what, " has in all, for its progress.")]
        pub fn set_expected_bytes(&self, bytes: u64) {
            note(&self.0, |_, notes| notes.expected.bytes = Some(bytes));
        }
    };
}

pub(super) use setters;
