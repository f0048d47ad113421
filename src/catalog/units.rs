//! HAProxy's durations and sizes: a whole number, then at most one unit.

/// A family of units.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// Counted in microseconds.
    Time,
    /// Counted in bytes.
    Size,
}

/// One millisecond, as [`Measure::Time`] counts.
pub const MILLISECOND: i64 = 1_000;
/// One second, as [`Measure::Time`] counts.
pub const SECOND: i64 = 1_000_000;

impl Measure {
    /// The units, largest first.
    fn units(self) -> &'static [(&'static str, i64)] {
        match self {
            Measure::Time => &[
                ("d", 86_400 * SECOND),
                ("h", 3_600 * SECOND),
                ("m", 60 * SECOND),
                ("s", SECOND),
                ("ms", MILLISECOND),
                ("us", 1),
            ],
            Measure::Size => &[("g", 1 << 30), ("m", 1 << 20), ("k", 1 << 10), ("", 1)],
        }
    }

    /// How many of `unit` the text stands for, rounded up as HAProxy does. A bare number is already
    /// in `unit`.
    pub fn parse(self, text: &str, unit: i64) -> Option<i64> {
        let (digits, suffix) = text.split_at(
            text.find(|c: char| !c.is_ascii_digit())
                .unwrap_or(text.len()),
        );
        let number: i64 = digits.parse().ok()?;
        if suffix.is_empty() {
            return Some(number);
        }
        let matches = |name: &str| {
            name == suffix || (self == Measure::Size && name.eq_ignore_ascii_case(suffix))
        };
        let (_, factor) = self.units().iter().find(|(name, _)| matches(name))?;
        number
            .checked_mul(*factor)?
            .checked_add(unit - 1)?
            .checked_div(unit)
    }

    /// Writes `count` of `unit` in the largest unit that holds it exactly.
    pub fn format(self, count: i64, unit: i64) -> String {
        let exact = count
            .checked_mul(unit)
            .filter(|amount| *amount != 0)
            .and_then(|amount| {
                let (name, factor) = self
                    .units()
                    .iter()
                    .find(|(_, factor)| amount % factor == 0)?;
                Some(format!("{}{name}", amount / factor))
            });
        exact.unwrap_or_else(|| count.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_units() {
        let time = |text| Measure::Time.parse(text, MILLISECOND);
        assert_eq!(
            ["2s", "2000", "1m", "1500us"].map(time),
            [Some(2000), Some(2000), Some(60_000), Some(2)]
        );
        assert_eq!(
            ["", "s", "1.5s", "-1", "1m30s", "15min", "99999999999999d"].map(time),
            [None; 7]
        );
        assert_eq!(Measure::Size.parse("100K", 1), Some(102_400));
        assert_eq!(
            [90_000, 120_000, 1500, 0].map(|ms| Measure::Time.format(ms, MILLISECOND)),
            ["90s", "2m", "1500ms", "0"]
        );
        assert_eq!(Measure::Size.format(2048, 1024), "2m");
    }
}
