//! The routes under `/api`, which give the same JSON as the command line.

pub mod lists;
pub mod log;
pub mod partitions;
pub mod run;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};

use super::parameters::Parameters;
use super::problem::Problem;

type Reply = Result<Response, Problem>;

const JSON: &str = "application/json";
/// The most runs or tasks of one reply.
const MAX_LISTED: u32 = 1000;

fn json(value: &impl serde::Serialize) -> Reply {
    Ok(([(CONTENT_TYPE, JSON)], serde_json::to_string(value).map_err(Problem::internal)?).into_response())
}

fn wants_csv(parameters: &Parameters) -> Result<bool, Problem> {
    Ok(parameters.choice("format", &[("json", false), ("csv", true)])?.unwrap_or(false))
}

/// A file that a browser saves under `name`.
fn csv_file(name: &str, body: impl Into<Body>) -> Response {
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename={name}.csv")),
    ];
    (headers, body.into()).into_response()
}
