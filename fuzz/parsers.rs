//! Fuzzes the parser whose number is in `PARSER`. `scripts/fuzz` runs each.

#![no_main]

#[path = "../tests/suite/properties/parsers.rs"]
mod checks;

use std::sync::LazyLock;

static CHOSEN: LazyLock<checks::Parser> =
    LazyLock::new(|| checks::PARSERS[std::env::var("PARSER").unwrap().parse::<usize>().unwrap()]);

libfuzzer_sys::fuzz_target!(
    init: std::fs::write("corpus/sample", CHOSEN.1).unwrap(),
    |input: &[u8]| CHOSEN.0(input, &std::env::current_dir().unwrap())
);
