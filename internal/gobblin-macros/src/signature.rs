//! Reads and changes the signature of the function beneath an attribute.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{
    FnArg, GenericArgument, Ident, ItemFn, Pat, PathArguments, PathSegment, ReturnType, Signature, Type, parse_quote,
};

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

/// The output of the future that the function returns, if the return type spells that out.
pub(crate) fn future_output(signature: &Signature) -> Option<Type> {
    struct Finder(Option<Type>);

    impl VisitMut for Finder {
        fn visit_path_segment_mut(&mut self, segment: &mut PathSegment) {
            if let PathArguments::AngleBracketed(generics) = &segment.arguments
                && ["Future", "BoxFuture", "LocalBoxFuture"].iter().any(|name| segment.ident == name)
            {
                self.0 = match generics.args.last() {
                    Some(GenericArgument::AssocType(output)) => Some(output.ty.clone()),
                    Some(GenericArgument::Type(output)) if generics.args.len() == 2 => Some(output.clone()),
                    _ => None,
                };
                return;
            }
            visit_mut::visit_path_segment_mut(self, segment);
        }
    }

    let mut finder = Finder(None);
    finder.visit_type_mut(&mut output_type(signature));
    finder.0
}

/// The function's arguments.
pub(crate) struct Inputs {
    /// The statements by which a `move` closure or block takes the whole of each, and not only what it uses.
    pub capture: TokenStream,
    /// Whether those leave nothing behind. A pattern may leave a part of an argument without a name.
    pub is_complete: bool,
}

/// Gives a name to each argument that is written `_`, and lists them all.
pub(crate) fn name_inputs(signature: &mut Signature) -> Inputs {
    let mut variables = Vec::new();
    let mut is_complete = true;
    for (index, input) in signature.inputs.iter_mut().enumerate() {
        match input {
            FnArg::Receiver(receiver) => variables.push(receiver.self_token.to_token_stream()),
            // An argument under `cfg` may not exist.
            FnArg::Typed(argument) if argument.attrs.iter().any(|attribute| attribute.path().is_ident("cfg")) => {
                is_complete = false;
            }
            FnArg::Typed(argument) => {
                if let Pat::Wild(_) = *argument.pat {
                    let name = format_ident!("_argument{index}", span = Span::mixed_site());
                    *argument.pat = parse_quote!(#name);
                }
                match bindings(&argument.pat) {
                    Some(names) => variables.extend(names.iter().map(Ident::to_token_stream)),
                    None => is_complete = false,
                }
            }
        }
    }
    // What is captured first is dropped first, and arguments are dropped from the last.
    variables.reverse();
    Inputs { capture: quote!(#(let _ = &#variables;)*), is_complete }
}

/// Whether another macro has yet to see the function.
pub(crate) fn has_other_macro(function: &ItemFn) -> bool {
    let is_built_in =
        |attribute: &syn::Attribute| BUILT_IN_ATTRIBUTES.iter().any(|name| attribute.path().is_ident(name));
    !function.attrs.iter().all(is_built_in)
}

/// Turns an `async fn` into a function that returns a future, so that code can run at the call.
pub(crate) fn return_future(signature: &mut Signature) {
    let output = output_type(signature);
    signature.asyncness = None;
    // The token `impl` has this crate's edition, under which it captures every lifetime.
    signature.output = parse_quote!(-> impl ::core::future::Future<Output = #output>);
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
