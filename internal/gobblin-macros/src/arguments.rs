//! Parses what stands between an attribute's parentheses.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, LitStr, Result, Token};

/// The fields that the attribute gives its span itself.
const OWN_FIELDS: [&str; 6] =
    ["gobblin.job", "gobblin.stage", "gobblin.task", "gobblin.attempt", "gobblin.join_inherited", "gobblin.outcome"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Job,
    Stage,
    Task,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Stage => "stage",
            Self::Task => "task",
        }
    }
}

#[derive(Default)]
pub(crate) struct Arguments {
    pub name: Option<Expr>,
    pub attempt: Option<Expr>,
    pub joins_inherited: bool,
    /// The labels and the partition, each with the name of its field. They are read at the call, as the name is.
    pub identity: Vec<(String, TokenStream)>,
    pub fields: Vec<Field>,
}

impl Arguments {
    pub fn parse(kind: Kind, input: ParseStream<'_>) -> Result<Self> {
        let mut arguments = Self::default();
        let mut is_first = true;
        while !input.is_empty() {
            arguments.parse_one(kind, is_first, input)?;
            is_first = false;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(arguments)
    }

    fn parse_one(&mut self, kind: Kind, is_first: bool, input: ParseStream<'_>) -> Result<()> {
        let place = input.span();
        let word = input.cursor().ident().map(|(word, _)| word.to_string()).unwrap_or_default();
        let is_assigned = input.peek2(Token![=]) && !input.peek2(Token![==]);
        let is_called = input.peek2(syn::token::Paren);
        match word.as_str() {
            "fields" if is_called => self.parse_fields(input)?,
            "attempt" if is_assigned && kind != Kind::Job => {
                if self.attempt.is_some() {
                    return Err(Error::new(place, "`attempt` is given twice"));
                }
                input.parse::<Ident>()?;
                input.parse::<Token![=]>()?;
                self.attempt = Some(input.parse()?);
            }
            "labels" if is_called && kind == Kind::Job => self.parse_labels(input)?,
            "partition" if is_assigned && kind == Kind::Job => {
                input.parse::<Ident>()?;
                input.parse::<Token![=]>()?;
                input.parse::<Option<Token![%]>>()?;
                self.add_identity(place, "gobblin.partition".to_owned(), borrow(&input.parse::<Expr>()?))?;
            }
            "labels" if is_called => return Err(Error::new(place, "only a job has labels; use `fields(…)` here")),
            "join_inherited" if kind == Kind::Job => {
                input.parse::<Ident>()?;
                self.joins_inherited = true;
            }
            "err" | "ret" | "skip_all" if !is_first => return Err(not_needed(place, &word)),
            "skip_all" => return Err(not_needed(place, &word)),
            "skip" if is_called => return Err(not_needed(place, &word)),
            _ if is_first && (input.peek(Token![%]) || input.peek(Token![?])) => {
                return Err(Error::new(place, "leave out this sign: the name is any expression that has `Display`"));
            }
            _ if is_first && !is_assigned => self.name = Some(input.parse()?),
            _ => {
                let option = if kind == Kind::Job {
                    "labels(…)`, `partition = …`, `join_inherited"
                } else {
                    "attempt = …"
                };
                let kind = kind.name();
                return Err(Error::new(
                    place,
                    format!("a {kind} takes its name first, and then only `{option}` and `fields(…)`"),
                ));
            }
        }
        Ok(())
    }

    fn parse_labels(&mut self, input: ParseStream<'_>) -> Result<()> {
        input.parse::<Ident>()?;
        let list;
        syn::parenthesized!(list in input);
        for Field { name, place, text, .. } in Punctuated::<Field, Token![,]>::parse_terminated(&list)? {
            self.add_identity(place, format!("gobblin.label.{name}"), text)?;
        }
        Ok(())
    }

    fn add_identity(&mut self, place: Span, name: String, text: TokenStream) -> Result<()> {
        if self.identity.iter().any(|(earlier, _)| *earlier == name) {
            return Err(Error::new(place, format!("`{name}` is given twice")));
        }
        self.identity.push((name, text));
        Ok(())
    }

    fn parse_fields(&mut self, input: ParseStream<'_>) -> Result<()> {
        input.parse::<Ident>()?;
        let list;
        syn::parenthesized!(list in input);
        for field in Punctuated::<Field, Token![,]>::parse_terminated(&list)? {
            let Field { name, place, .. } = &field;
            if OWN_FIELDS.contains(&name.as_str()) {
                return Err(Error::new(
                    *place,
                    format!("the attribute sets `{name}` itself; leave it out of `fields`"),
                ));
            }
            if self.fields.iter().any(|earlier| earlier.name == *name) {
                return Err(Error::new(*place, format!("the field `{name}` is given twice")));
            }
            self.fields.push(field);
        }
        Ok(())
    }
}

fn not_needed(place: Span, word: &str) -> Error {
    Error::new(place, format!("leave out `{word}`: the attribute always sees the result, and records no argument"))
}

/// A field in the syntax of `tracing`: `a.b = value`, `a = %value`, `a = ?value`, or just `a`, `%a` or `?a`.
pub(crate) struct Field {
    pub name: String,
    place: Span,
    /// An expression that is a reference to a `tracing::Value`.
    pub value: TokenStream,
    /// The same as a reference to something that has `Display`.
    text: TokenStream,
}

enum Format {
    Value,
    Display,
    Debug,
}

impl Parse for Format {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        if input.parse::<Option<Token![%]>>()?.is_some() {
            return Ok(Self::Display);
        }
        if input.parse::<Option<Token![?]>>()?.is_some() {
            return Ok(Self::Debug);
        }
        Ok(Self::Value)
    }
}

impl Parse for Field {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut format: Format = input.parse()?;
        let place = input.span();
        let (name, mut expression) = match input.parse::<Option<LitStr>>()? {
            Some(name) => (name.value(), None),
            None => {
                let path = Punctuated::<Ident, Token![.]>::parse_separated_nonempty_with(input, Ident::parse_any)?;
                let words: Vec<_> = path.iter().map(|word| word.unraw().to_string()).collect();
                (words.join("."), Some(path.into_token_stream()))
            }
        };
        if input.parse::<Option<Token![=]>>()?.is_some() {
            format = input.parse()?;
            expression = Some(input.parse::<Expr>()?.into_token_stream());
        }
        let Some(expression) = expression else {
            return Err(Error::new(place, format!("give the field a value, as in `{name:?} = %value`")));
        };
        // The span is the expression's, so that a missing trait is reported there.
        let span = expression.span();
        let borrowed = borrow(&expression);
        let value = match format {
            Format::Value => borrowed.clone(),
            Format::Display => quote_spanned!(span=> &::gobblin_otel::__private::display(#borrowed)),
            Format::Debug => quote_spanned!(span=> &::gobblin_otel::__private::debug(#borrowed)),
        };
        let text = match format {
            Format::Debug => quote_spanned!(span=> &::core::format_args!("{:?}", #borrowed)),
            Format::Value | Format::Display => borrowed,
        };
        Ok(Self { name, place, value, text })
    }
}

/// `&(expression)`, with the expression's place in the source.
pub(crate) fn borrow(expression: &impl ToTokens) -> TokenStream {
    quote_spanned!(expression.span()=> &(#expression))
}
