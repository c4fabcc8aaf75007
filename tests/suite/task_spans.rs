//! A task's span is built only when something needs it, and must be the same either way.

use gobblin_otel::opentelemetry::trace::{
    Span as _, SpanContext, TraceContextExt, Tracer, TracerProvider, get_active_span,
};
use gobblin_otel::opentelemetry::{Context, KeyValue};
use gobblin_otel::tracing_opentelemetry::OpenTelemetrySpanExt;
use opentelemetry_sdk::trace::SdkTracer;
use serde_json::json;
use tempfile::TempDir;
use tracing::{Span, debug_span, field, info, info_span};
use tracing_subscriber::prelude::*;

use crate::support::in_process::builder;
use crate::support::telemetry::{Telemetry, attributes};

/// Runs `work` in a job, and returns what it returns with the spans.
fn traced<T>(work: impl FnOnce(&SdkTracer) -> T) -> (T, Telemetry) {
    let dir = TempDir::new().unwrap();
    let logs = dir.path().join("logs");
    let (builder, _reports) = builder(&dir);
    let (layer, monitor) = builder.set("metrics.log.dir", logs.display()).build().unwrap();
    let tracer = monitor.tracer_provider().unwrap().tracer("app");
    let result = tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        info_span!("job", gobblin.job = "orders").in_scope(|| work(&tracer))
    });
    monitor.shutdown().unwrap();
    (result, Telemetry::from_logs(&logs))
}

fn task(name: &str) -> Span {
    info_span!("load", gobblin.task = name, shard = 3, region = "eu", is_full = true, later = field::Empty)
}

fn context_of(span: &Span) -> SpanContext {
    span.context().span().span_context().clone()
}

#[test]
fn a_span_that_was_never_built_has_the_same_attributes_as_one_that_was() {
    let ((), telemetry) = traced(|_| {
        task("bare");
        task("built").in_scope(|| info!("a message"));
    });
    let [bare, built] = ["bare", "built"].map(|name| {
        let mut attributes = attributes(&telemetry.span(name).attributes);
        attributes.retain(|key, _| !key.starts_with("gobblin.task."));
        (attributes, &telemetry.span(name).parent_span_id, telemetry.span(name).flags, telemetry.span(name).kind)
    });
    assert_eq!(bare, built);
    assert_eq!((&bare.0["shard"], &bare.0["region"], &bare.0["is_full"]), (&json!(3), &json!("eu"), &json!(true)));
    assert_eq!((&bare.0["code.file.path"], bare.1), (&json!(file!()), &telemetry.span("orders").span_id));
    assert_eq!(telemetry.span("built").events[0].name, "a message");
}

#[test]
fn opentelemetrys_own_calls_reach_a_tasks_span() {
    let ((by_extension, by_context), telemetry) = traced(|tracer| {
        let (earlier, span) = (task("earlier"), task("a"));
        span.set_attribute("by.extension", 1);
        span.add_event("by extension", Vec::new());
        span.add_link(context_of(&earlier));
        span.follows_from(&earlier).record("later", 7);
        let _entered = span.enter();
        get_active_span(|active| active.set_attribute(KeyValue::new("by.context", 2)));
        tracer.start("by the API").end();
        info_span!("inner");
        info_span!(parent: &earlier, "beneath earlier");
        (context_of(&span), Context::current().span().span_context().clone())
    });
    let span = telemetry.span("a");
    assert_eq!((by_extension.span_id().to_bytes().to_vec(), &by_extension), (span.span_id.clone(), &by_context));
    let attributes = attributes(&span.attributes);
    assert_eq!([&attributes["by.extension"], &attributes["by.context"], &attributes["later"]], [1, 2, 7]);
    assert_eq!(span.events[0].name, "by extension");
    let earlier = &telemetry.span("earlier").span_id;
    assert_eq!(span.links.iter().map(|link| &link.span_id).collect::<Vec<_>>(), [earlier, earlier]);
    assert_eq!(telemetry.span("inner").parent_span_id, span.span_id);
    assert_eq!(&telemetry.span("beneath earlier").parent_span_id, earlier);
}

#[test]
fn a_span_that_is_not_exported_passes_everything_to_the_one_above() {
    let (context, telemetry) = traced(|_| {
        let _task = task("a").entered();
        let _unexported = debug_span!("detail", row = 1).entered();
        info!("a message");
        Span::current().set_attribute("from.below", 1);
        info_span!("inner");
        context_of(&Span::current())
    });
    let span = telemetry.span("a");
    assert_eq!(context.span_id().to_bytes().to_vec(), span.span_id);
    assert_eq!((&*span.events[0].name, &attributes(&span.attributes)["from.below"]), ("a message", &json!(1)));
    assert_eq!((&telemetry.span("inner").parent_span_id, telemetry.spans.len()), (&span.span_id, 3));
}

#[test]
fn a_span_that_is_not_exported_carries_its_place_to_other_threads_and_to_explicit_children() {
    let ((), telemetry) = traced(|_| {
        let unexported = task("a").in_scope(|| debug_span!("detail"));
        info_span!(parent: &unexported, "explicit");
        let dispatch = tracing::dispatcher::get_default(Clone::clone);
        let elsewhere = || {
            let _entered = unexported.enter();
            info!("from afar");
            info_span!("carried");
        };
        std::thread::scope(|scope| drop(scope.spawn(|| tracing::dispatcher::with_default(&dispatch, elsewhere))));
        task("never entered").set_attribute("early", 1);
    });
    let span = telemetry.span("a");
    assert_eq!(["explicit", "carried"].map(|name| &telemetry.span(name).parent_span_id), [&span.span_id; 2]);
    assert_eq!(span.events[0].name, "from afar");
    assert_eq!(attributes(&telemetry.span("never entered").attributes)["early"], 1);
}

#[test]
fn an_ordinary_span_can_be_started_by_asking_for_its_context_and_a_task_can_have_a_kind() {
    let (context, telemetry) = traced(|_| {
        info_span!("send", gobblin.task = "a", otel.kind = "producer");
        context_of(&info_span!("plain"))
    });
    assert_eq!(context.span_id().to_bytes().to_vec(), telemetry.span("plain").span_id);
    assert_eq!(telemetry.span("a").kind, opentelemetry_proto::tonic::trace::v1::span::SpanKind::Producer as i32);
}
