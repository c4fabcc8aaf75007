//! Wraps a function's body in calls of `gobblin_otel::__private`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprAsync, Ident, Item, ItemFn, Result, Stmt, Type, parse_quote};

use crate::arguments::{Arguments, Kind, borrow};
use crate::signature::{future_output, has_other_macro, name_inputs, output_type, return_future, without_impl_trait};

pub(crate) fn expand(kind: Kind, arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let arguments = (|input: ParseStream<'_>| Arguments::parse(kind, input)).parse2(arguments)?;
    let Item::Fn(mut function) = syn::parse2(item)? else {
        return Err(Error::new(Span::call_site(), format!("a {} must be a function with a body", kind.name())));
    };
    if let Some(constness) = function.sig.constness {
        return Err(Error::new(constness.span, format!("a {} cannot be a `const fn`", kind.name())));
    }
    let wrapper = Wrapper::new(kind, &arguments, &function);
    let future_output = future_output(&function.sig);
    if function.sig.asyncness.is_some() {
        wrapper.wrap_async_function(&mut function);
    } else if let Some(future) = returned_future(&mut function) {
        wrapper.wrap_async_block(future, future_output);
        let call = wrapper.call_of_future();
        function.block.stmts.insert(0, parse_quote!(#call));
    } else {
        wrapper.wrap_function(&mut function);
    }
    Ok(function.into_token_stream())
}

/// The `async` block that the function ends with, bare, with `.boxed()`, or in `Box::pin` as `async_trait` writes it.
fn returned_future(function: &mut ItemFn) -> Option<&mut ExprAsync> {
    let Some(Stmt::Expr(last, None)) = function.block.stmts.last_mut() else { return None };
    let inner = match last {
        Expr::Call(call) => {
            let Expr::Path(callee) = &*call.func else { return None };
            let mut names = callee.path.segments.iter().rev().map(|segment| &segment.ident);
            if names.next()? != "pin" || names.next()? != "Box" {
                return None;
            }
            call.args.first_mut()?
        }
        Expr::MethodCall(call) => {
            if call.method != "boxed" && call.method != "boxed_local" {
                return None;
            }
            &mut *call.receiver
        }
        other => other,
    };
    match inner {
        Expr::Async(future) => Some(future),
        _ => None,
    }
}

/// For a job, the name of the field that tells its package's version. A build without Cargo may have none, and 0.0.0
/// is what a package gets that states none.
fn version_field(kind: Kind) -> Option<String> {
    let version = std::env::var("CARGO_PKG_VERSION").ok()?;
    let is_stated = !matches!(version.as_str(), "" | "0.0.0");
    (matches!(kind, Kind::Job) && is_stated).then(|| format!("gobblin.package.{version}"))
}

/// The pieces of code that each kind of function is wrapped with.
struct Wrapper {
    /// The variable that holds the call, and then its scope. The user's code cannot see it.
    variable: Ident,
    /// Makes the `Call`.
    call: TokenStream,
    /// The statement that starts the job, stage or task.
    start: TokenStream,
    /// Where a result of the wrong type is reported.
    output_span: Span,
}

impl Wrapper {
    fn new(kind: Kind, arguments: &Arguments, function: &ItemFn) -> Self {
        let variable = Ident::new("scope", Span::mixed_site());
        let span_name = function.sig.ident.unraw().to_string();
        let unit_field = format!("gobblin.{}", kind.name());
        let identity_names = arguments.identity.iter().map(|(name, _)| name);
        let field_names = identity_names.chain(arguments.fields.iter().map(|field| &field.name));
        let version_field = version_field(kind).into_iter();
        let identity = arguments.identity.iter().map(|(_, text)| text);
        let field_values = arguments.fields.iter().map(|field| &field.value);
        let name = match &arguments.name {
            Some(name) => borrow(name),
            None => quote!(&#span_name),
        };
        let attempt = arguments.attempt.iter().map(|attempt| quote_spanned!(attempt.span()=> .attempt(#attempt)));
        let join = arguments.joins_inherited.then(|| quote!(.join_inherited()));
        let call = quote! {
            ::gobblin_otel::__private::Call::new(
                ::gobblin_otel::__attribute_callsite!(#span_name, #unit_field #(, #field_names)* #(, #version_field)*),
                #name,
            ) #(#attempt)* #(.identity(#identity))* #join
        };
        let start = quote! {
            #[allow(unused_parens)]
            let #variable = #variable.start(&[#(#field_values),*]);
        };
        let output_span = match &function.sig.output {
            syn::ReturnType::Default => function.sig.ident.span(),
            syn::ReturnType::Type(_, output) => output.span(),
        };
        Self { variable, call, start, output_span }
    }

    fn call_of_future(&self) -> TokenStream {
        let Self { variable, call, .. } = self;
        quote! {
            #[allow(unused_parens)]
            let #variable = #call.of_future();
        }
    }

    /// Calls the scope's `method` with the work, and with a closure that turns its error into text.
    fn run(&self, method: &str, work: TokenStream) -> TokenStream {
        let Self { variable, output_span, .. } = self;
        let place = Span::mixed_site().located_at(*output_span);
        let method = Ident::new(method, place);
        let mut work: Vec<_> = work.into_iter().collect();
        // The compiler blames the work for its result, so that is made to start at the return type.
        if let Some(first) = work.first_mut() {
            first.set_span(place);
        }
        quote_spanned! {place=>
            #variable.#method(#(#work)*, |error| {
                #[allow(unused_imports)]
                use ::gobblin_otel::__private::{DescribeDisplay as _, DescribeError as _, DescribePointer as _};
                (&&&::gobblin_otel::__private::Cause(error)).describe()
            })
        }
    }

    fn wrap_function(&self, function: &mut ItemFn) {
        let Self { variable, call, start, .. } = self;
        let capture = name_inputs(&mut function.sig).capture;
        let body = owning_body(function, &capture);
        let run = self.run("run", quote!(move || #body));
        function.block.stmts = parse_quote! {
            #[allow(unused_parens)]
            let #variable = #call;
            #start
            #run
        };
    }

    fn wrap_async_function(&self, function: &mut ItemFn) {
        let call = self.call_of_future();
        let start = &self.start;
        let inputs = name_inputs(&mut function.sig);
        let capture = &inputs.capture;
        let body = owning_body(function, capture);
        let run = self.run("run_async", quote!(async move #body));
        if inputs.is_complete && !has_other_macro(function) {
            return_future(&mut function.sig);
            function.block.stmts = parse_quote!(#call async move { #capture #start #run.await });
        } else {
            function.block.stmts = parse_quote!(#call #start #run.await);
        }
    }

    fn wrap_async_block(&self, future: &mut ExprAsync, output: Option<Type>) {
        let start = &self.start;
        if let Some(output) = output {
            future.block.stmts.insert(0, typed_return(output));
        }
        let run = self.run("run_async", future.to_token_stream());
        future.block.stmts = parse_quote!(#start #run.await);
    }
}

/// The body, made to own the arguments. They are dropped before the work ends, so a destructor can still fail it.
fn owning_body(function: &ItemFn, capture: &TokenStream) -> syn::Block {
    let typed_return = typed_return(output_type(&function.sig));
    let mut body = (*function.block).clone();
    let first: Vec<Stmt> = parse_quote!(#capture #typed_return);
    body.stmts.splice(..0, first);
    body
}

/// A `return` that never runs, and that gives a closure or an `async` block its return type.
fn typed_return(output: Type) -> Stmt {
    let output = without_impl_trait(output);
    parse_quote! {
        #[allow(unreachable_code, clippy::all, clippy::pedantic, clippy::restriction)]
        if false {
            let output: #output = loop {};
            return output;
        }
    }
}
