//! Which jobs come after which, by their names.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::support::text;

/// For each name, those in its `job.after`.
#[derive(Clone, Debug, Default)]
pub struct Chain(BTreeMap<String, BTreeSet<String>>);

/// Takes pairs of a job and one that it comes after.
impl<J: Into<String>, U: Into<String>> Extend<(J, U)> for Chain {
    fn extend<I: IntoIterator<Item = (J, U)>>(&mut self, links: I) {
        for (job, upstream) in links {
            self.0.entry(job.into()).or_default().insert(upstream.into());
        }
    }
}

impl Chain {
    /// Gives `job` these links in the place of its others.
    pub fn set(&mut self, job: &str, after: &[String]) {
        self.0.insert(job.to_owned(), after.iter().cloned().collect());
    }

    fn after(&self, job: &str) -> impl Iterator<Item = &str> {
        self.0.get(job).into_iter().flatten().map(String::as_str)
    }

    /// The shortest circle through the link from `job` to `upstream`, from its first name in the alphabet.
    pub fn circle<'a>(&'a self, job: &'a str, upstream: &'a str) -> Option<Vec<&'a str>> {
        let mut reached_from = BTreeMap::from([(upstream, job)]);
        let mut queue = VecDeque::from([upstream]);
        while let Some(name) = queue.pop_front() {
            if name == job {
                let earlier = |name: &&str| (*name != upstream).then(|| reached_from[*name]);
                let mut circle = Vec::from_iter(std::iter::successors(Some(job), earlier));
                circle.reverse();
                let first = (0..circle.len()).min_by_key(|at| circle[*at])?;
                circle.rotate_left(first);
                return Some(circle);
            }
            for next in self.after(name) {
                if !reached_from.contains_key(next) {
                    reached_from.insert(next, name);
                    queue.push_back(next);
                }
            }
        }
        None
    }

    /// A sentence on each circle, or on each that `only` is a part of.
    pub fn describe_circles(&self, only: Option<&str>) -> Vec<String> {
        let jobs = self.0.keys().filter(|job| only.is_none_or(|only| only == *job));
        let links = jobs.flat_map(|job| self.after(job).map(move |upstream| (job, upstream)));
        let circles = BTreeSet::from_iter(links.filter_map(|(job, upstream)| self.circle(job, upstream)));
        let describe = |circle: Vec<&str>| {
            let names = circle.iter().chain(circle.first()).map(|name| format!("`{}`", text::printable(name)));
            format!(
                "job.after makes a circle, {}, so these links raise no alert; take one out, and if it was the job's \
                 only one, give job.after an empty value",
                Vec::from_iter(names).join(" after ")
            )
        };
        circles.into_iter().map(describe).collect()
    }

    /// The names that `job` comes after, the nearest first, with those that are equally far together.
    pub fn upstream_of<'a>(&'a self, job: &'a str) -> Vec<BTreeSet<&'a str>> {
        levels(job, |level| level.iter().flat_map(|name| self.after(name)).collect())
    }

    /// Likewise the names that come after `job`.
    pub fn downstream_of<'a>(&'a self, job: &'a str) -> Vec<BTreeSet<&'a str>> {
        let names = || self.0.keys().map(String::as_str);
        levels(job, |level| names().filter(|name| self.after(name).any(|upstream| level.contains(upstream))).collect())
    }
}

fn levels<'a>(first: &'a str, next: impl Fn(&BTreeSet<&'a str>) -> BTreeSet<&'a str>) -> Vec<BTreeSet<&'a str>> {
    let mut seen = BTreeSet::from([first]);
    let mut levels = Vec::new();
    let mut level = &next(&seen) - &seen;
    while !level.is_empty() {
        seen.extend(&level);
        let further = &next(&level) - &seen;
        levels.push(std::mem::replace(&mut level, further));
    }
    levels
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a job's letter, and then that of one which it comes after.
    fn chain(links: &str) -> Chain {
        let mut chain = Chain::default();
        chain.extend(links.split(' ').map(|link| link.split_at(1)));
        chain
    }

    #[test]
    fn each_circle_is_named_once() {
        for (links, circles) in [
            ("ba cb ca", vec![]),
            ("aa", vec!["`a` after `a`,"]),
            ("ba ab cb", vec!["`a` after `b` after `a`,"]),
            ("cb ba ac xy yx", vec!["`a` after `c` after `b` after `a`,", "`x` after `y` after `x`,"]),
        ] {
            let said = chain(links).describe_circles(None);
            assert_eq!(said.len(), circles.len(), "{said:?}");
            assert!(said.iter().zip(circles).all(|(said, circle)| said.contains(circle)), "{said:?}");
        }
        assert_eq!(chain("ba ab cb").describe_circles(Some("c")), [""; 0]);
    }

    #[test]
    fn levels_end_at_a_circle() {
        let chain = chain("ba cb cx dc ec ad");
        let spelled = |levels: Vec<BTreeSet<&str>>| Vec::from_iter(levels.into_iter().map(String::from_iter));
        assert_eq!(spelled(chain.upstream_of("c")), ["bx", "a", "d"]);
        assert_eq!(spelled(chain.downstream_of("c")), ["de", "a", "b"]);
    }
}
