//! The routes under `/api`, which give the same JSON as the command line.

pub mod lists;
pub mod run;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

use super::problem::Problem;

type Reply = Result<Response, Problem>;

const JSON: &str = "application/json";
/// The most runs or tasks of one reply.
const MAX_LISTED: u32 = 1000;

fn json(value: &impl serde::Serialize) -> Reply {
    Ok(([(CONTENT_TYPE, JSON)], serde_json::to_string(value).map_err(Problem::internal)?).into_response())
}
