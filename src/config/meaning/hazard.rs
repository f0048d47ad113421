//! One way in which a write changes what a file means, in words for the user.

use std::fmt;

use crate::config::place::SectionId;

/// What would happen. Each message also says how to mend it.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Problem {
    #[error(
        "The API moves .if and .endif away from these lines, so they would always apply. Keep the branch that you want, and remove the condition."
    )]
    LosesCondition,
    #[error(
        "These lines would stand under an .if that is meant for others, or that .if would lose its end. Remove the condition, or choose a name that the API sorts outside it."
    )]
    GainsCondition,
    #[error(
        "The section is in the file twice, and the API keeps only the last. Merge them, or rename one."
    )]
    SectionTwice,
    #[error(
        "The API would drop or change these lines. Write them in a form that it keeps, or move them to a file that it does not manage."
    )]
    Changed,
    #[error(
        "Outside comments the API can store only UTF-8, and these lines hold other bytes, shown here as \u{fffd}. Save the file as UTF-8, or write each such byte as \\xHH."
    )]
    NotUtf8,
    #[error(
        "The API cuts the file off at a line of 64 KiB, and these lines are nearly as long. Shorten them by hand, and restart the API."
    )]
    TooLong,
    #[error(
        "The last of these lines wins, and the API would change their order. Keep only the last."
    )]
    OtherWinner,
    #[error(
        "HAProxy takes the first of these lines, and the API keeps only the last. Keep only the first."
    )]
    FirstIsLost,
    #[error(
        "The API would swap these lines, and their order matters. Write them in the API's order with the same effect. If it cannot parse one, which it then puts last, reword that one."
    )]
    Swapped,
    #[error(
        "The API would swap these lines: it reads a redirect's options (`redir_option`) two words at a time, and moves a redirect with an odd number to the end. Write a single word twice, use no more than two words, or make the redirect the last rule of its list."
    )]
    UnparsedRedirect,
    #[error(
        "The API would swap these lines, and one has a keyword that is not known here, so their order may matter. Put that line last in its section, or in a file that the API does not manage."
    )]
    SwappedWithUnknown,
    #[error(
        "The API would move the default-server line to the top, where it also reaches the servers above it. Write its settings on the servers below it instead."
    )]
    LateDefaultServer,
    #[error(
        "The API would move the global section to the top, where it also reaches the earlier line. Move it there yourself, once you have checked that line."
    )]
    LateGlobal,
    #[error(
        "The section would inherit from another defaults section. Name the right one, and add `from <name>` to this line."
    )]
    OtherDefaults,
    #[error(
        "The section inherits nothing now, and would inherit from the file's first defaults section. If that is meant, create the defaults section with no settings, and add them in a second apply."
    )]
    FirstDefaults,
    #[error(
        "HAProxy runs these proxies from another file, where they inherit from the last defaults section of this one. The API sorts those by name, and another would be last. Name the defaults sections so that the same one stays last."
    )]
    OtherLastDefaults,
    #[error(
        "The API holds this section and the file does not. Restart the API, so that it reads the file again."
    )]
    OnlyInApi,
}

/// One finding of the file check.
#[derive(Clone, Debug, PartialEq)]
pub struct Hazard {
    /// The section that it is in.
    pub section: SectionId,
    /// What would happen.
    pub problem: Problem,
    /// The lines concerned, with their numbers and without secrets.
    pub lines: Vec<String>,
}

impl fmt::Display for Hazard {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "In {}: {}", self.section, self.problem)?;
        self.lines
            .iter()
            .try_for_each(|line| write!(out, "\n  {line}"))
    }
}
