//! The attributes of `gobblin-otel`, which re-exports and documents them. This crate is internal.

mod arguments;
mod expand;
mod signature;

use proc_macro::TokenStream;

use self::arguments::Kind;

#[proc_macro_attribute]
pub fn job(arguments: TokenStream, function: TokenStream) -> TokenStream {
    expand_or_explain(Kind::Job, arguments, function)
}

#[proc_macro_attribute]
pub fn stage(arguments: TokenStream, function: TokenStream) -> TokenStream {
    expand_or_explain(Kind::Stage, arguments, function)
}

#[proc_macro_attribute]
pub fn task(arguments: TokenStream, function: TokenStream) -> TokenStream {
    expand_or_explain(Kind::Task, arguments, function)
}

fn expand_or_explain(kind: Kind, arguments: TokenStream, mut item: TokenStream) -> TokenStream {
    match expand::expand(kind, arguments.into(), item.clone().into()) {
        Ok(expanded) => expanded.into(),
        Err(error) => {
            // The item stays, so that its callers draw no errors of their own.
            item.extend(TokenStream::from(error.into_compile_error()));
            item
        }
    }
}
