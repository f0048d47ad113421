//! The release lines of the Data Plane API that the catalog covers.

use std::fmt;

use serde::Deserialize;

/// A release line of the Data Plane API, such as 3.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct ApiLine(pub u32, pub u32);

impl ApiLine {
    /// The oldest line that the catalog covers.
    pub const OLDEST: ApiLine = ApiLine(2, 8);
    pub(super) const NEWEST: ApiLine = ApiLine(3, 4);
    pub(super) const ALL: &[ApiLine] = &[
        ApiLine::OLDEST,
        ApiLine(2, 9),
        ApiLine(3, 0),
        ApiLine(3, 1),
        ApiLine(3, 2),
        ApiLine(3, 3),
        ApiLine::NEWEST,
    ];

    /// Reads `3.2`, or a tag such as `v3.0.4-ee1 abc123`.
    pub fn parse(text: &str) -> Option<ApiLine> {
        let mut numbers = text
            .trim_start_matches('v')
            .split(|c: char| !c.is_ascii_digit())
            .map(str::parse);
        Some(ApiLine(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl TryFrom<String> for ApiLine {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        ApiLine::parse(&text).ok_or("not a version")
    }
}

impl fmt::Display for ApiLine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}
