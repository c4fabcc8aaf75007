//! Misuse of an attribute is a compile error that points at the place.

#[test]
fn each_misuse_has_its_error() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/misuse/*.rs");
}
