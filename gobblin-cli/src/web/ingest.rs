//! The routes by which pipelines report: who may use them, and how much they may ask at once.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use futures_util::StreamExt;
use gobblin_core::model::ids;
use gobblin_core::support::secrets::Secret;
use gobblin_core::support::sync::lock;
use gobblin_core::support::text;
use gobblin_history::{Body, Endpoint, MAX_BODY_BYTES, Receiver, Refusal, Store};
use subtle::{Choice, ConstantTimeEq};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::guard::offered_token;
use crate::context::Context;

/// How many requests are at work at once, each with a connection. SQLite writes for only one at a time.
const CONNECTIONS: usize = 4;
const SQLITE_CONNECTIONS: usize = 1;
/// The most bytes of all bodies that are being read, or that wait for a connection.
const MAX_WAITING_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(15);
/// A request that has waited this long for a connection is turned away.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_AFTER_SECONDS: u16 = 1;

pub struct Ingest {
    tokens: Vec<Secret>,
    receiver: Receiver,
    /// Each permit stands for one of `idle_stores`.
    connections: Arc<Semaphore>,
    idle_stores: Mutex<Vec<Store>>,
    /// Its dispatchers hear of what the others store.
    first_store: Store,
    waiting_bytes: Arc<Semaphore>,
    has_turned_away: AtomicBool,
}

fn overloaded() -> Refusal {
    Refusal::new(429, "the server is overloaded; try again in a moment")
}

impl Ingest {
    pub fn new(context: &Context, store: &Store) -> Self {
        let connections = if store.address().is_sqlite() { SQLITE_CONNECTIONS } else { CONNECTIONS };
        Self {
            tokens: context.settings.ingest_tokens.clone(),
            receiver: Receiver::new(&context.settings, &context.diagnostics),
            connections: Arc::new(Semaphore::new(connections)),
            idle_stores: Mutex::default(),
            first_store: store.share(),
            waiting_bytes: Arc::new(Semaphore::new(MAX_WAITING_BYTES)),
            has_turned_away: AtomicBool::new(false),
        }
    }

    /// Whether a reporter was turned away since this was last asked, by no fault of its own.
    pub fn take_turned_away(&self) -> bool {
        self.has_turned_away.swap(false, Relaxed)
    }

    /// Waits for a connection, and runs `work` on a thread that may block.
    pub async fn with_store<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Self, &mut Store) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let Ok(Ok(permit)) = timeout(QUEUE_TIMEOUT, self.connections.clone().acquire_owned()).await else {
            return Err(overloaded());
        };
        let task = tokio::task::spawn_blocking(move || {
            // The thread keeps the permit, as it goes on working when its client leaves.
            let _permit = permit;
            let idle = lock(&self.idle_stores).pop();
            let mut store = idle.unwrap_or_else(|| self.first_store.with_own_connection());
            let outcome = work(&self, &mut store);
            lock(&self.idle_stores).push(store);
            outcome
        });
        // As for any destination, a panic is a refusal: the same events would only cause it again.
        task.await.map_err(|_| Refusal::new(422, "the server has failed on it; its log says how"))
    }

    /// Every token is compared, so the time tells neither which one matched nor how far.
    fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let offered = offered_token(headers).unwrap_or_default();
        let mut matches = Choice::from(0);
        for token in &self.tokens {
            matches |= offered.ct_eq(token.expose().as_bytes());
        }
        if matches.into() {
            return Ok(());
        }
        let cause = "the token is wrong, or has been changed; set job.history.store.token to the server's \
                     serve.ingest.token, as its serve.token cannot report";
        Err(Refusal::new(401, cause))
    }

    /// The bytes count against what may wait, until the permit is dropped.
    async fn read_body(&self, body: axum::body::Body) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(Refusal::too_large());
        }
        let reserve =
            |bytes: usize| self.waiting_bytes.clone().try_acquire_many_owned(bytes as u32).map_err(|_| overloaded());
        let mut permit = reserve(0)?;
        let mut bytes = Vec::new();
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| Refusal::new(408, "the body was cut short"))?;
            if bytes.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(Refusal::too_large());
            }
            permit.merge(reserve(chunk.len())?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, permit))
    }

    async fn take(self: Arc<Self>, endpoint: Endpoint, request: Request) -> Result<Vec<u8>, Refusal> {
        let received_us = ids::now_us();
        self.check_token(request.headers())?;
        if request.method() != Method::POST {
            return Err(Refusal::new(405, "this route takes only POST; check that no proxy changes the method"));
        }
        let is_gzipped = match request.headers().get(CONTENT_ENCODING).map(HeaderValue::as_bytes) {
            None | Some(b"identity") => false,
            Some(name) if name.eq_ignore_ascii_case(b"gzip") => true,
            Some(_) => return Err(Refusal::new(415, "a body must be plain, or packed with gzip")),
        };
        let too_slow = |_| Refusal::new(408, format!("a body must come within {}", text::duration(BODY_TIMEOUT)));
        let (bytes, permit) = timeout(BODY_TIMEOUT, self.read_body(request.into_body())).await.map_err(too_slow)??;
        let answer = move |ingest: &Self, store: &mut Store| {
            let _permit = permit;
            ingest.receiver.answer(store, endpoint, Body { bytes, is_gzipped, received_us })
        };
        self.with_store(answer).await?
    }
}

async fn respond(ingest: Option<Arc<Ingest>>, endpoint: Endpoint, request: Request) -> Response {
    let Some(ingest) = ingest else {
        return reply(Err(Refusal::new(403, "the server takes no reports; start it with serve.ingest.token")));
    };
    let outcome = ingest.clone().take(endpoint, request).await;
    if outcome.as_ref().is_err_and(|refusal| matches!(refusal.status, 429 | 503)) {
        ingest.has_turned_away.store(true, Relaxed);
    }
    reply(outcome)
}

fn reply(outcome: Result<Vec<u8>, Refusal>) -> Response {
    let (status, body) = match outcome {
        Ok(body) => (StatusCode::OK, body),
        Err(refusal) => (StatusCode::from_u16(refusal.status).unwrap_or(StatusCode::BAD_REQUEST), refusal.to_json()),
    };
    let mut response =
        (status, [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], body).into_response();
    if status == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(RETRY_AFTER, RETRY_AFTER_SECONDS.into());
    } else if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// They need no check of the host, as no web page has the token.
pub fn routes(ingest: Option<Arc<Ingest>>) -> Router {
    let mut routes = Router::new();
    for endpoint in Endpoint::ALL {
        let ingest = ingest.clone();
        routes = routes.route(endpoint.path(), any(move |request: Request| respond(ingest, endpoint, request)));
    }
    routes
}
