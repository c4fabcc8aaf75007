//! `alert.when` rules: one comparison of a run's figures.

mod syntax;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::syntax::{Comparison, Expression, Operator};
use super::run_facts::{FEWEST_TO_COMPARE, RunFacts};
use gobblin_core::model::{AlertRules, Counts, RunRecord, TaskTotals};
use gobblin_core::support::text;

/// The names that lists of runs have figures for.
const LISTED: [&str; 3] = ["records", "bytes", "duration"];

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
                first.name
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

    pub(super) fn needs_baseline(&self) -> bool {
        self.terms().iter().any(|term| matches!(term, Expression::Usual(..)))
    }

    /// Whether it needs more of earlier runs than their records, bytes and durations.
    pub(super) fn needs_whole_baseline(&self) -> bool {
        self.names().iter().any(|(name, is_usual)| *is_usual && !LISTED.contains(name))
    }

    /// The rule with its figures, if it holds of `run`. It does not if it divides by 0, or lacks its baseline.
    pub fn judge(&self, run: &RunFacts, baseline: &[&RunFacts]) -> Option<String> {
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

fn value(expression: &Expression, run: &RunFacts, baseline: &[&RunFacts]) -> Option<f64> {
    match expression {
        Expression::Number(number) => Some(*number),
        Expression::Name(name) => match name.as_str() {
            "records" => Some(run.figures.records as f64),
            "bytes" => Some(run.figures.bytes as f64),
            "duration" => Some(run.figures.duration_ms as f64 / 1000.0),
            _ => Some(figure(run.record.as_ref()?, name).unwrap_or(0.0)),
        },
        Expression::Usual(_, inside) => {
            let mut values: Vec<_> = baseline.iter().filter_map(|earlier| value(inside, earlier, &[])).collect();
            values.sort_unstable_by(f64::total_cmp);
            if values.len() < FEWEST_TO_COMPARE {
                return None;
            }
            Some(values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]))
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

/// The figure of this name in the run or in one of its stages, unless the run has none.
fn figure(run: &RunRecord, name: &str) -> Option<f64> {
    let progress = &run.progress;
    // Counters and stages may have dots in their own names, so each dot is tried.
    let of_stage = || {
        name.match_indices('.').find_map(|(at, _)| {
            let stage = progress.stage(&name[..at])?;
            figure_among(&stage.counts, stage.tasks, stage.duration_ms, &name[at + 1..])
        })
    };
    figure_among(&progress.counts, progress.tasks, progress.duration_ms, name).or_else(of_stage)
}

fn figure_among(counts: &Counts, tasks: TaskTotals, duration_ms: u64, name: &str) -> Option<f64> {
    let count = match name {
        "records" => counts.records,
        "bytes" => counts.bytes,
        "duration" => return Some(duration_ms as f64 / 1000.0),
        "tasks" => tasks.started,
        "failed_tasks" => tasks.failed,
        _ => *counts.named.get(name)?,
    };
    Some(count as f64)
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
