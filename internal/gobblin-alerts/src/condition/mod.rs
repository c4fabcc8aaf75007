//! `alert.when` rules: one comparison of a run's figures.

mod syntax;
#[cfg(test)]
mod tests;

use std::time::Duration;

use gobblin_core::model::{AlertRules, RunRecord};
use gobblin_core::support::statistics::median;
use gobblin_core::support::text;

use self::syntax::{Comparison, Expression, Operator};
use crate::baseline::{MIN_BASELINE_RUNS, Sample, figure};

/// A rule that has been read.
#[derive(Debug)]
pub struct Condition {
    text: String,
    left: Expression,
    comparison: Comparison,
    right: Expression,
}

/// Checks a rule, and says whether it needs earlier runs.
pub fn check(text: &str) -> Result<bool, String> {
    Ok(Condition::parse(text)?.needs_baseline())
}

/// A sentence on each name in `rules` that none of `runs` has. It is empty if there are no runs.
pub fn unknown_names(rules: &AlertRules, runs: &[&RunRecord]) -> Vec<String> {
    let mut warnings = Vec::new();
    let Some(first) = runs.first() else { return warnings };
    for (rule, text) in &rules.when {
        let Ok(condition) = Condition::parse(text) else { continue };
        let mut names: Vec<_> = condition.names().into_iter().map(|(name, _)| name).collect();
        names.sort_unstable();
        names.dedup();
        for name in names.into_iter().filter(|name| runs.iter().all(|run| figure(run, name).is_none())) {
            warnings.push(format!(
                "alert.when.{rule} uses `{name}`, which no recent run of `{}` has had, so it counts as 0; \
                 check it against the job's counters and stages",
                first.job
            ));
        }
    }
    warnings
}

impl Condition {
    /// The error names the place and the fix.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (left, comparison, right) = syntax::parse(text)?;
        Ok(Self { text: text.trim().to_owned(), left, comparison, right })
    }

    /// Each name, and whether it lies within `usual(…)`.
    fn names(&self) -> Vec<(&str, bool)> {
        let mut names = Vec::new();
        for term in self.terms() {
            match term {
                Expression::Name(name) => names.push((name.as_str(), false)),
                Expression::Usual(_, inside) => {
                    names.extend(terms_of(inside).into_iter().filter_map(|term| match term {
                        Expression::Name(name) => Some((name.as_str(), true)),
                        _ => None,
                    }));
                }
                _ => {}
            }
        }
        names
    }

    fn terms(&self) -> Vec<&Expression> {
        [terms_of(&self.left), terms_of(&self.right)].concat()
    }

    pub(crate) fn needs_baseline(&self) -> bool {
        self.terms().iter().any(|term| matches!(term, Expression::Usual(..)))
    }

    /// The names within `usual(…)`.
    pub fn usual_names(&self) -> Vec<String> {
        self.names().into_iter().filter(|(_, is_usual)| *is_usual).map(|(name, _)| name.to_owned()).collect()
    }

    /// Whether `baseline` has enough runs with the figures that it compares with.
    pub(crate) fn can_be_judged(&self, baseline: &[&Sample]) -> bool {
        let has_enough =
            |name: &String| baseline.iter().filter_map(|sample| sample.figure(name)).count() >= MIN_BASELINE_RUNS;
        self.usual_names().iter().all(has_enough)
    }

    /// The rule with its figures, if it holds of `run`. It does not if it divides by 0, or lacks its baseline.
    pub fn judge(&self, run: &RunRecord, baseline: &[&Sample]) -> Option<String> {
        let run = &|name: &str| Some(figure(run, name).unwrap_or(0.0));
        let left = value(&self.left, run, baseline)?;
        let right = value(&self.right, run, baseline)?;
        if !(self.comparison)(&left, &right) {
            return None;
        }
        let mut figures = Vec::new();
        for term in self.terms() {
            let amount = value(term, run, baseline)?;
            let figure = match term {
                Expression::Name(name) => format!("{name} = {}", shown(amount, name)),
                Expression::Usual(inside, _) => format!("usual({inside}) = {}", shown(amount, inside)),
                _ => continue,
            };
            if !figures.contains(&figure) {
                figures.push(figure);
            }
        }
        let mut said = self.text.clone();
        if !figures.is_empty() {
            said = format!("{said}, with {}", figures.join(", "));
        }
        if matches!(self.left, Expression::Chain(..)) {
            said = format!("{said}, which makes {}", shown(left, ""));
        }
        Some(said)
    }
}

/// The operands of an expression, through all its brackets but those of `usual(…)`.
fn terms_of(expression: &Expression) -> Vec<&Expression> {
    let Expression::Chain(first, steps) = expression else { return vec![expression] };
    let operands = [&**first].into_iter().chain(steps.iter().map(|(_, operand)| operand));
    operands.flat_map(terms_of).collect()
}

/// `run` gives the figure of each name.
fn value(expression: &Expression, run: &dyn Fn(&str) -> Option<f64>, baseline: &[&Sample]) -> Option<f64> {
    match expression {
        Expression::Number(number) => Some(*number),
        Expression::Name(name) => run(name),
        Expression::Usual(_, inside) => {
            let values: Vec<_> =
                baseline.iter().filter_map(|earlier| value(inside, &|name| earlier.figure(name), &[])).collect();
            if values.len() < MIN_BASELINE_RUNS { None } else { median(values) }
        }
        Expression::Chain(first, steps) => {
            let mut result = value(first, run, baseline)?;
            for (operator, operand) in steps {
                let operand = value(operand, run, baseline)?;
                result = match operator {
                    Operator::Add => result + operand,
                    Operator::Subtract => result - operand,
                    Operator::Multiply => result * operand,
                    Operator::Divide => result / operand,
                };
                if !result.is_finite() {
                    return None;
                }
            }
            Some(result)
        }
    }
}

/// `amount` in the unit of the figure called `name`.
fn shown(amount: f64, name: &str) -> String {
    let is_figure = |figure: &str| name.rsplit('.').next() == Some(figure) && !name.contains(['+', '-', '*', '/']);
    if is_figure("duration") {
        text::duration(Duration::try_from_secs_f64(amount).unwrap_or_default())
    } else if is_figure("bytes") {
        text::size(amount as u64)
    } else if amount.fract() == 0.0 || amount.abs() >= 1000.0 {
        format!("{}{}", if amount < 0.0 { "-" } else { "" }, text::grouped(amount.abs().round() as u64))
    } else {
        // Four significant digits.
        let decimals = (3.0 - amount.abs().log10().floor()).clamp(1.0, 12.0) as usize;
        format!("{amount:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}
