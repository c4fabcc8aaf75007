//! Starts the job, stage or task of a function that has one of the attributes.

use std::borrow::Cow;
use std::fmt::Display;

use tracing::field::Value;
use tracing::{Dispatch, Span, dispatcher};
use tracing_core::callsite::{Callsite, DefaultCallsite};

use super::callsites::{consult_filters, value_set};
use super::early_job;
use super::lookup::{engine_of, make_current, nearest_unit, own_unit};
use super::render::render;
use super::scope::Scope;
use crate::engine::{ExpectedWork, Unit};

/// One call of such a function, before its work starts.
pub struct Call {
    callsite: &'static DefaultCallsite,
    name: String,
    attempt: Option<u32>,
    joins_inherited: bool,
    /// The values of the labels and the partition. A future that is never polled is still a run of its own job.
    identity: Vec<String>,
    /// Set until a future is first polled, to the span that was current when it was made.
    caller: Option<Span>,
    /// Tells the caller's run of the future until then.
    expected: Option<ExpectedWork>,
}

impl Call {
    /// A call of the function at `callsite`.
    pub fn new<N: Display + ?Sized>(callsite: &'static DefaultCallsite, name: &N) -> Self {
        let name = render(format_args!("{name}"));
        Self {
            callsite,
            name,
            attempt: None,
            joins_inherited: false,
            identity: Vec::new(),
            caller: None,
            expected: None,
        }
    }

    /// Takes any type of integer. The layer warns of one that is out of range, as it does of 0.
    pub fn attempt(mut self, attempt: impl TryInto<u32>) -> Self {
        self.attempt = Some(attempt.try_into().unwrap_or(0));
        self
    }

    /// Gives the next of the fields that are a job's labels and partition its value.
    pub fn identity<T: Display + ?Sized>(mut self, value: &T) -> Self {
        self.identity.push(render(format_args!("{value}")));
        self
    }

    /// As `JobBuilder::join_inherited`.
    pub fn join_inherited(mut self) -> Self {
        self.joins_inherited = true;
        self
    }

    /// Marks the call as one that makes a future. If that is dropped before its first poll, the work is cancelled.
    pub fn of_future(mut self) -> Self {
        let caller = Span::current();
        if !self.has_field("gobblin.job")
            && let Some(parent) = unit_at(&caller)
        {
            let attempt = self.attempt.unwrap_or(1).max(1);
            self.expected = ExpectedWork::new(parent, self.has_field("gobblin.stage"), self.name.clone(), attempt);
        }
        self.caller = Some(caller);
        self
    }

    fn has_field(&self, name: &str) -> bool {
        self.callsite.metadata().fields().field(name).is_some()
    }

    /// Starts the work, with the values of the attribute's `fields`.
    pub fn start(mut self, fields: &[&dyn Value]) -> Scope {
        self.start_once(fields)
    }

    fn start_once(&mut self, fields: &[&dyn Value]) -> Scope {
        // A spawned future is polled outside any job, so it goes beneath the one that made it.
        let caller = self.caller.take().filter(|caller| !caller.is_none() && !is_within_unit());
        let _subscriber = caller.as_ref().and_then(|caller| caller.with_subscriber(|(_, its)| make_current(its))?);
        let dispatch = dispatcher::get_default(Dispatch::clone);
        let is_monitored = engine_of(&dispatch).is_some();
        if !is_monitored && self.has_field("gobblin.job") {
            early_job::remember(&self.name);
        }
        if !consult_filters(self.callsite, &dispatch) && !is_monitored {
            return Scope { span: Span::none(), unit: Unit::Unmonitored };
        }

        let metadata = self.callsite.metadata();
        let name = self.name.as_str();
        let attempt = self.attempt.as_ref().map(|attempt| attempt as &dyn Value);
        let joins_inherited = self.joins_inherited.then_some(&true as &dyn Value);
        let own_values = [Some(&name as &dyn Value), attempt, joins_inherited, None];
        let mut values = Cow::Borrowed(&own_values[..]);
        if metadata.fields().len() > own_values.len() {
            let values = values.to_mut();
            values.extend(self.identity.iter().map(|text| Some(text as &dyn Value)));
            values.extend(fields.iter().copied().map(Some));
            // A future that was never polled has no values for its fields.
            values.resize(metadata.fields().len(), None);
        }
        let values = value_set(metadata, &values);
        let span = match caller.filter(|caller| unit_at(caller).is_some()) {
            Some(caller) => Span::child_of(&caller, metadata, &values),
            None => Span::new(metadata, &values),
        };
        let Some(engine) = engine_of(&dispatch).filter(|engine| !engine.is_forked()) else {
            return Scope { span, unit: Unit::Unmonitored };
        };
        let unit = span.id().and_then(|id| own_unit(&dispatch, &id)).unwrap_or_else(|| {
            let name = engine.secrets().name(name);
            engine.diagnostics().warn_once(
                "filtered layer",
                format_args!(
                    "a filter around the monitor's layer hides `{name}`, which is not recorded; \
                     add that layer with no filter"
                ),
            );
            Unit::Unmonitored
        });
        Scope { span, unit }.with_run_id()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.caller.is_some() && self.expected.as_ref().is_none_or(ExpectedWork::withdraw) {
            Scope::cancel_unstarted(|| self.start_once(&[]));
        }
    }
}

fn unit_at(span: &Span) -> Option<Unit> {
    span.with_subscriber(|(id, dispatch)| nearest_unit(dispatch, id))?
}

fn is_within_unit() -> bool {
    dispatcher::get_default(|dispatch| dispatch.current_span().id().and_then(|id| nearest_unit(dispatch, id)).is_some())
}
