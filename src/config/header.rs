//! The line that starts a section.

use std::fmt;

use super::words;

/// Every kind of section that HAProxy 2.6 to 3.4 knows.
const SECTION_KEYWORDS: &[&str] = &[
    "acme",
    "backend",
    "cache",
    "crt-store",
    "defaults",
    "fcgi-app",
    "frontend",
    "global",
    "healthcheck",
    "http-errors",
    "listen",
    "log-forward",
    "log-profile",
    "mailers",
    "namespace_list",
    "peers",
    "program",
    "resolvers",
    "ring",
    "traces",
    "userlist",
];

/// A header in pieces. The words are as written, quotes included.
#[derive(Clone, Debug, PartialEq)]
pub struct Header<'a> {
    /// The kind of section.
    pub keyword: &'a str,
    /// The section's name, if it has one.
    pub name: Option<&'a str>,
    /// Any further words, such as the address that old `listen` headers have.
    pub others: Vec<&'a str>,
    /// The `defaults` section that it names with `from`.
    pub from: Option<&'a str>,
    comment: Option<&'a str>,
}

impl<'a> Header<'a> {
    /// Reads a line, or gives `None` if it starts no section. Indentation does not matter to
    /// HAProxy.
    pub fn parse(line: &'a str) -> Option<Header<'a>> {
        let keyword = words::keyword_of(line);
        if !SECTION_KEYWORDS.contains(&keyword) {
            return None;
        }
        let pieces = words::split(line);
        // A section may itself be named `from`, so that word counts only in these two positions.
        let (name, others, from) = match pieces.words.as_slice() {
            ["defaults", "from", from] => (None, &[][..], Some(*from)),
            [_, name, others @ .., "from", from] => (Some(*name), others, Some(*from)),
            [_, name, others @ ..] => (Some(*name), others, None),
            _ => (None, &[][..], None),
        };
        Some(Header {
            keyword,
            name,
            others: others.to_vec(),
            from,
            comment: pieces.comment,
        })
    }
}

impl fmt::Display for Header<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut all = vec![self.keyword];
        all.extend(self.name);
        all.extend(&self.others);
        all.extend(self.from.into_iter().flat_map(|from| ["from", from]));
        all.extend(self.comment.into_iter().flat_map(|comment| ["#", comment]));
        write!(out, "{}", all.join(" "))
    }
}
