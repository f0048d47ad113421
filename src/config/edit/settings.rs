//! Changes the settings of a section that their owner gives as lines, and leaves all others.

use std::collections::BTreeSet;

use crate::config::directive::directive_of;
use crate::config::place::{Image, SectionId};
use crate::config::{rules, secrets, settings};

/// A change to the lines that one owner has among a section's settings. They bear no mark, since
/// the API drops the comments of some settings, and are found by what they say.
#[derive(Clone, Debug)]
pub struct SettingsEdit {
    /// The lines that it has had. A password in them may be masked.
    pub old: Vec<String>,
    /// The lines that it is to have.
    pub new: Vec<String>,
}

impl SettingsEdit {
    /// The section's header and settings with the change, where `image` has them without it.
    pub(super) fn applied_to(&self, section: &SectionId, mut image: Image) -> Image {
        if image.is_empty() && !self.new.is_empty() {
            image.push(section.keyword.clone());
        }
        let mut done = BTreeSet::new();
        for directive in self.new.iter().chain(&self.old).map(|it| directive_of(it)) {
            if done.insert(directive.clone()) {
                self.replace(&section.keyword, &directive, &mut image);
            }
        }
        image
    }

    /// Puts the new lines of one directive where the first line stands that they replace, or last.
    fn replace(&self, section: &str, directive: &str, image: &mut Image) {
        let [old, new] = [&self.old, &self.new]
            .map(|lines| Vec::from_iter(lines.iter().filter(|it| directive_of(it) == directive)));
        let is_replaced = |line: &String| {
            let is_old = |it: &&String| settings::same(it, line) || **it == secrets::masked(line);
            let gives_way =
                |it: &&String| settings::same(it, line) || settings::are_rivals(section, it, line);
            new.iter().any(gives_way) || (old.iter().any(is_old) && !settings::is_socket(line))
        };
        let mut body = image.split_off(image.len().min(1));
        let position = body.iter().position(is_replaced).unwrap_or(body.len());
        let replaced: Vec<String> = body.extract_if(.., |line| is_replaced(line)).collect();
        // A line that is there already keeps the API's spelling, so that it costs no reload.
        let spelled = |line: &&String| {
            let is_it = |present: &&String| match old.contains(line) {
                true => settings::same(present, line),
                false => rules::essence(present) == rules::essence(line),
            };
            let present = replaced.iter().find(is_it).cloned();
            present.unwrap_or_else(|| format!("  {line}"))
        };
        body.splice(position..position, new.iter().map(spelled));
        image.extend(body);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(keyword: &str, present: &str, old: &str, new: &str) -> String {
        let lines = |text: &str| Vec::from_iter(text.split_terminator("; ").map(str::to_owned));
        let (old, new) = (lines(old), lines(new));
        let image = lines(&format!("{keyword}; {present}"));
        let image = SettingsEdit { old, new }.applied_to(&SectionId::new(keyword, ""), image);
        Vec::from_iter(image.iter().skip(1).map(|line| line.trim())).join("; ")
    }

    #[test]
    fn only_own_lines_and_their_rivals_are_replaced() {
        assert_eq!(
            edited(
                "backend",
                "stats scope a; stats scope b; retries 2; stats auth u:p",
                "stats scope a; stats auth (sensitive)",
                "stats scope c; retries 3; timeout server 1m"
            ),
            "stats scope c; stats scope b; retries 3; timeout server 1m"
        );
        let kept = "timeout server 60000";
        assert_eq!(
            edited("backend", kept, "timeout server 1m", "timeout server 1m"),
            kept
        );
        assert_eq!(
            edited("global", "setenv A B", "setenv A B", "setenv B A"),
            "setenv B A"
        );
        assert_eq!(
            edited("global", "stats socket /s", "stats socket /s", ""),
            "stats socket /s"
        );
    }
}
