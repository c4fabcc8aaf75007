//! Reads the text of an `alert.when` rule.
//!
//! ```text
//! rule    = sum ("<" | "<=" | ">" | ">=" | "==" | "!=") sum
//! sum     = product (("+" | "-") product)*
//! product = operand (("*" | "/") operand)*
//! operand = number | name | "usual(" sum ")" | "(" sum ")" | "-" operand
//! ```

use gobblin_core::settings::parse_duration;
use gobblin_core::support::text;

const MAX_LEN: usize = 1000;
const DEEPEST: usize = 20;
/// The longer signs come first, as they start with the shorter.
const COMPARISONS: [(&str, Comparison); 6] =
    [("<=", f64::le), (">=", f64::ge), ("==", f64::eq), ("!=", f64::ne), ("<", f64::lt), (">", f64::gt)];

pub(super) type Comparison = fn(&f64, &f64) -> bool;

#[derive(Clone, Copy, Debug)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Debug)]
pub(super) enum Expression {
    /// Durations are in seconds, and sizes in bytes.
    Number(f64),
    Name(String),
    /// The text between its brackets, and what that says.
    Usual(String, Box<Expression>),
    /// The first operand, and each step after it. A list keeps a long sum from being deep.
    Chain(Box<Expression>, Vec<(Operator, Expression)>),
}

pub(super) fn parse(text: &str) -> Result<(Expression, Comparison, Expression), String> {
    if text.len() > MAX_LEN {
        return Err(format!("it is longer than {} bytes; split it into several rules", text::grouped(MAX_LEN as u64)));
    }
    let mut parser = Parser { text, rest: text, is_in_usual: false };
    let left = parser.sum(0)?;
    let Some((_, comparison)) = COMPARISONS.into_iter().find(|(sign, _)| parser.take(sign)) else {
        return Err(
            parser.fault("a comparison is missing; write one of <, <=, >, >=, == and !=, as in `records < 1000`")
        );
    };
    let right = parser.sum(0)?;
    parser.skip_spaces();
    if !parser.rest.is_empty() {
        return Err(parser.fault("it should end; a rule is one comparison, so write another rule for a second"));
    }
    Ok((left, comparison, right))
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    is_in_usual: bool,
}

impl<'a> Parser<'a> {
    fn fault(&self, problem: &str) -> String {
        let rest = self.rest.trim_start();
        let place = match self.text[..self.text.len() - rest.len()].chars().count() + 1 {
            _ if rest.is_empty() => "at the end".to_owned(),
            column => format!("at column {column}"),
        };
        format!("{place} of `{}`, {problem}", self.text)
    }

    fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start();
    }

    /// Passes `sign`, if that comes next.
    fn take(&mut self, sign: &str) -> bool {
        self.skip_spaces();
        let Some(rest) = self.rest.strip_prefix(sign) else { return false };
        self.rest = rest;
        true
    }

    fn peek_while(&self, belongs: impl Fn(char) -> bool) -> &'a str {
        &self.rest[..self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len())]
    }

    fn sum(&mut self, depth: usize) -> Result<Expression, String> {
        self.chain([("+", Operator::Add), ("-", Operator::Subtract)], |parser| parser.product(depth))
    }

    fn product(&mut self, depth: usize) -> Result<Expression, String> {
        self.chain([("*", Operator::Multiply), ("/", Operator::Divide)], |parser| parser.operand(depth))
    }

    fn chain(
        &mut self,
        operators: [(&str, Operator); 2],
        operand: impl Fn(&mut Self) -> Result<Expression, String>,
    ) -> Result<Expression, String> {
        let first = operand(self)?;
        let mut steps = Vec::new();
        while let Some((_, operator)) = operators.into_iter().find(|(sign, _)| self.take(sign)) {
            steps.push((operator, operand(self)?));
        }
        Ok(if steps.is_empty() { first } else { Expression::Chain(Box::new(first), steps) })
    }

    fn operand(&mut self, depth: usize) -> Result<Expression, String> {
        if depth > DEEPEST {
            return Err(self.fault(&format!("it is nested more than {DEEPEST} deep; remove some brackets")));
        }
        if self.take("-") {
            let steps = vec![(Operator::Subtract, self.operand(depth + 1)?)];
            return Ok(Expression::Chain(Box::new(Expression::Number(0.0)), steps));
        }
        if self.take("(") {
            return self.rest_of_brackets(depth);
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return self.number();
        }
        let before = self.rest;
        let name = self.name()?;
        if !self.take("(") {
            return Ok(Expression::Name(name));
        }
        if !name.eq_ignore_ascii_case("usual") || self.is_in_usual {
            self.rest = before;
            return Err(self.fault("the only function is usual(…), and it cannot hold itself"));
        }
        let inside = self.rest;
        self.is_in_usual = true;
        let argument = self.rest_of_brackets(depth)?;
        self.is_in_usual = false;
        let written = inside[..inside.len() - self.rest.len() - 1].trim();
        Ok(Expression::Usual(written.to_owned(), Box::new(argument)))
    }

    fn rest_of_brackets(&mut self, depth: usize) -> Result<Expression, String> {
        let inside = self.sum(depth + 1)?;
        if self.take(")") { Ok(inside) } else { Err(self.fault("a `)` is missing")) }
    }

    /// A name is made of words, dots and any text between backticks.
    fn name(&mut self) -> Result<String, String> {
        let before = self.rest;
        let mut name = String::new();
        loop {
            let word = self.peek_while(|c| c.is_alphanumeric() || c == '_' || c == '.');
            name.push_str(word);
            self.rest = &self.rest[word.len()..];
            let Some(quoted) = self.rest.strip_prefix('`') else { break };
            let (inside, rest) = quoted.split_once('`').ok_or_else(|| self.fault("a backtick is not closed"))?;
            name.push_str(inside);
            self.rest = rest;
        }
        if name.is_empty() || (name.ends_with('.') && !before[..before.len() - self.rest.len()].ends_with('`')) {
            return Err(self.fault("a number or a name is missing; put a name with other signs between backticks"));
        }
        Ok(name)
    }

    fn number(&mut self) -> Result<Expression, String> {
        let mut written = self.peek_while(|c| c.is_alphanumeric() || "_.%".contains(c));
        if written.ends_with(['e', 'E']) && self.rest[written.len()..].starts_with(['-', '+']) {
            let digits = self.rest[written.len() + 1..].bytes().take_while(u8::is_ascii_digit).count();
            written = &self.rest[..written.len() + 1 + digits];
        }
        if self.rest[written.len()..].starts_with(',') {
            return Err(self.fault("a number has a comma; write 1000 or 1_000, and 0.5 for a half"));
        }
        let Some(number) = value_of(&written.replace('_', "")).filter(|number| number.is_finite()) else {
            return Err(self.fault(&format!(
                "`{written}` is not a number; write it like 1000, 0.5, 1e6, 5%, 30s, 10m, 2h, 500MB or 2GiB"
            )));
        };
        self.rest = &self.rest[written.len()..];
        Ok(Expression::Number(number))
    }
}

fn value_of(written: &str) -> Option<f64> {
    if let Some(share) = written.strip_suffix('%') {
        return Some(share.parse::<f64>().ok()? / 100.0);
    }
    // Only a `B` makes a size, as `5M` could be minutes, months, megabytes or millions.
    if written.ends_with(['B', 'b']) {
        return Some(written.parse::<bytesize::ByteSize>().ok()?.0 as f64);
    }
    written.parse().ok().or_else(|| Some(parse_duration(written).ok()?.as_secs_f64()))
}
