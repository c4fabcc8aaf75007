//! Reads and changes the signature of the function beneath an attribute.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{FnArg, Ident, ItemFn, Pat, ReturnType, Signature, Type, parse_quote};

/// Attributes that are no macros, and so do not mind whether a function is written with `async`.
const BUILT_IN_ATTRIBUTES: [&str; 11] =
    ["allow", "cfg", "cold", "deny", "deprecated", "doc", "expect", "forbid", "inline", "must_use", "warn"];

pub(crate) fn output_type(signature: &Signature) -> Type {
    match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, output) => (**output).clone(),
    }
}

/// The type with `_` for each `impl Trait`, which may not stand in a function's body.
pub(crate) fn without_impl_trait(mut output: Type) -> Type {
    struct Eraser;

    impl VisitMut for Eraser {
        fn visit_type_mut(&mut self, inner: &mut Type) {
            match inner {
                Type::ImplTrait(_) => *inner = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, inner),
            }
        }
    }

    Eraser.visit_type_mut(&mut output);
    output
}

/// Turns an `async fn` into a function that returns a future, so that code can run at the call. Returns the statements
/// by which that future takes all the arguments, as that of an `async fn` does.
///
/// It changes nothing, and returns `None`, if another macro has yet to see the function, or if a pattern leaves a part
/// of an argument without a name.
pub(crate) fn return_future(function: &mut ItemFn) -> Option<TokenStream> {
    let is_built_in =
        |attribute: &syn::Attribute| BUILT_IN_ATTRIBUTES.iter().any(|name| attribute.path().is_ident(name));
    if !function.attrs.iter().all(is_built_in) {
        return None;
    }
    let mut inputs = function.sig.inputs.clone();
    let mut variables = Vec::new();
    for (index, input) in inputs.iter_mut().enumerate() {
        match input {
            FnArg::Receiver(receiver) => variables.push(receiver.self_token.to_token_stream()),
            FnArg::Typed(argument) => {
                // An argument under `cfg` may not exist.
                if argument.attrs.iter().any(|attribute| attribute.path().is_ident("cfg")) {
                    return None;
                }
                if let Pat::Wild(_) = *argument.pat {
                    let name = format_ident!("_argument{index}", span = Span::mixed_site());
                    *argument.pat = parse_quote!(#name);
                }
                variables.extend(bindings(&argument.pat)?.iter().map(Ident::to_token_stream));
            }
        }
    }
    let output = output_type(&function.sig);
    function.sig.inputs = inputs;
    function.sig.asyncness = None;
    // The token `impl` has this crate's edition, under which it captures every lifetime.
    function.sig.output = parse_quote!(-> impl ::core::future::Future<Output = #output>);
    // What is captured first is dropped first, and arguments are dropped from the last.
    variables.reverse();
    Some(quote!(#(let _ = &#variables;)*))
}

/// The variables of a pattern, if they own the whole of the value.
fn bindings(pattern: &Pat) -> Option<Vec<Ident>> {
    let parts: Vec<&Pat> = match pattern {
        Pat::Ident(binding) if binding.by_ref.is_none() && binding.subpat.is_none() => {
            return Some(vec![binding.ident.clone()]);
        }
        Pat::Reference(reference) => vec![&reference.pat],
        Pat::Tuple(tuple) => tuple.elems.iter().collect(),
        Pat::TupleStruct(tuple) => tuple.elems.iter().collect(),
        Pat::Struct(fields) if fields.rest.is_none() => fields.fields.iter().map(|field| &*field.pat).collect(),
        _ => return None,
    };
    let mut variables = Vec::new();
    for part in parts {
        variables.extend(bindings(part)?);
    }
    Some(variables)
}
