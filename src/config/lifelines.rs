//! The parts of a file that the Data Plane API itself cannot do without.
//!
//! Once one of them is gone, nobody can use the API to put it back.

use secrecy::{ExposeSecret, SecretString};

use super::document::Document;
use super::place::{Extent, LineId, Place};
use super::section::Section;
use super::words;

/// The userlist that the API takes its users from unless it is told otherwise.
pub(super) const DEFAULT_USERLIST: &str = "controller";

/// The name and the password that the provider logs in with.
pub type Login = (String, SecretString);

/// The places in `file` that the API needs, each with what it is for.
pub fn needed(file: &Document, login: Option<&Login>) -> Vec<(Place, &'static str)> {
    let mut found = Vec::new();
    for section in file.sections() {
        match section.id.keyword.as_str() {
            "userlist" => {
                let user = login.and_then(|login| user_for(section, login));
                let has_users = !section.named_lines("user").is_empty();
                if user.is_some() || (section.id.name == DEFAULT_USERLIST && has_users) {
                    found.push((
                        section.id.place(Extent::Settings),
                        "the API takes its users from it",
                    ));
                }
                found.extend(user.map(|user| (user, "the provider logs in to the API with it")));
            }
            "program" if section.lines().any(runs_the_api) => {
                found.push((section.id.place(Extent::Settings), "it runs the API"));
            }
            _ => {}
        }
    }
    found
}

/// Whether the API would let nobody in with this `user` line. It takes quotes for a part of the
/// password, and checks a `password` as a hash.
pub(super) fn has_unusable_password(line: &str) -> bool {
    let words = words::split(line).words;
    let is_unusable = |pair: &[&str]| match pair {
        ["insecure-password", word] => words::unquote_word(word) != *word,
        ["password", word] => !word.starts_with('$'),
        _ => false,
    };
    words.first() == Some(&"user") && words.windows(2).skip(2).any(is_unusable)
}

fn runs_the_api(line: &str) -> bool {
    words::has_keyword(line, "command") && line.contains("dataplaneapi")
}

/// The user of `userlist` that may be `login`. The API does not say which userlist it reads, so
/// only another password in plain text rules a user of that name out.
fn user_for(userlist: &Section, (name, password): &Login) -> Option<Place> {
    let id = LineId {
        keyword: "user",
        name: name.clone(),
    };
    let line = userlist.line(&id)?;
    let plain = words::split(line)
        .words
        .into_iter()
        .skip(2)
        .skip_while(|word| *word != "insecure-password")
        .nth(1);
    let is_another =
        |word| !words::has_variable(word) && words::unquote_word(word) != password.expose_secret();
    let is_ruled_out = userlist.id.name != DEFAULT_USERLIST && plain.is_some_and(is_another);
    (!is_ruled_out).then(|| userlist.id.place(Extent::Line(id)))
}
