//! Medians and percentiles, so that alerts, commands and pages agree on what is usual.

use std::cmp::Ordering;

/// A number that can be ranked.
pub trait Figure: Copy {
    /// A total order.
    fn order(&self, other: &Self) -> Ordering;
    /// The mean of two, without overflow.
    fn mean_with(self, other: Self) -> Self;
}

impl Figure for u64 {
    fn order(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }

    fn mean_with(self, other: Self) -> Self {
        self.midpoint(other)
    }
}

impl Figure for f64 {
    fn order(&self, other: &Self) -> Ordering {
        self.total_cmp(other)
    }

    fn mean_with(self, other: Self) -> Self {
        self.midpoint(other)
    }
}

/// The middle figure, or the mean of the middle two.
pub fn median<T: Figure>(figures: impl IntoIterator<Item = T>) -> Option<T> {
    let mut figures = Vec::from_iter(figures);
    let last = figures.len().checked_sub(1)?;
    let [low, high] = [last / 2, last.div_ceil(2)].map(|rank| *figures.select_nth_unstable_by(rank, T::order).1);
    Some(low.mean_with(high))
}

/// The least figure that `percent` of them do not exceed.
pub fn percentile<T: Figure>(figures: impl IntoIterator<Item = T>, percent: usize) -> Option<T> {
    let mut figures = Vec::from_iter(figures);
    let rank = (figures.len() * percent.clamp(1, 100)).div_ceil(100).checked_sub(1)?;
    Some(*figures.select_nth_unstable_by(rank, T::order).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_interpolated_and_a_percentile_is_the_nearest_rank() {
        let both = |figures: Vec<u64>| (median(figures.clone()), percentile(figures, 95));
        assert_eq!(both(Vec::new()), (None, None));
        assert_eq!(both(vec![7]), (Some(7), Some(7)));
        assert_eq!(both(vec![30, 10, 40, 20]), (Some(25), Some(40)));
        assert_eq!(both((1..=101).rev().collect()), (Some(51), Some(96)));
        assert_eq!(median([u64::MAX, u64::MAX - 2]), Some(u64::MAX - 1));
        assert_eq!(median([2.0, 1.0]), Some(1.5));
    }
}
