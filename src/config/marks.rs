//! The marks by which one apply tells a later one that something is not in its final state.
//!
//! A mark is a key of a JSON object in a comment. A line bears it in its own trailing comment, and
//! a section in a line that is only a comment. The API keeps both.

use serde_json::{Map, Value as Json};

use super::words;

/// How a line starts that holds nothing but a mark.
const COMMENT_LINE: &str = "# {\"terraform_";

/// The key under which the API keeps a plain comment among other metadata.
const PLAIN_COMMENT: &str = "comment";

/// What a mark says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    /// Its traffic has been taken away for now. On a server, the mark holds the real weight, or
    /// says that the word `disabled` is ours.
    Held,
    /// A pool has added this server and has not finished. The mark names an older server of that
    /// pool, by which the pool recognizes it.
    Pending,
    /// The server is a slot of a pool. The mark holds its entry's key, or says that it is spare.
    Slot,
    /// Its resource is gone, and it is to be removed once nothing uses it.
    Retired,
    /// The retired rule stands for a route that waits for a guard, or serves until that route opens.
    Withheld,
    /// The section had the names in the mark before it was renamed.
    Formerly,
    /// Another node was away when the object in the mark was destroyed, and may still have it.
    LeftBehind,
    /// The backends in the mark had requests in flight at a reload.
    Busy,
    /// The backends in the mark had requests shortly before a reload.
    Used,
    /// The servers in the mark were down at a reload.
    Down,
    /// The file has changes that the worker in the mark lacks.
    Unloaded,
    /// A reload has begun, after which what is in the mark is to be put back.
    PutBack,
}

impl Mark {
    fn key(self) -> &'static str {
        match self {
            Mark::Held => "terraform_held",
            Mark::Pending => "terraform_pending",
            Mark::Slot => "terraform_slot",
            Mark::Retired => "terraform_retired",
            Mark::Withheld => "terraform_withheld",
            Mark::Formerly => "terraform_formerly",
            Mark::LeftBehind => "terraform_left_behind",
            Mark::Busy => "terraform_busy",
            Mark::Used => "terraform_used",
            Mark::Down => "terraform_down",
            Mark::Unloaded => "terraform_unloaded",
            Mark::PutBack => "terraform_put_back",
        }
    }

    /// What the mark holds, if `line` bears it.
    pub fn read(self, line: &str) -> Option<Json> {
        let has_key = line.contains(self.key());
        has_key.then(|| metadata_of(line).remove(self.key()))?
    }

    /// Whether `line` bears the mark.
    pub fn is_on(self, line: &str) -> bool {
        self.read(line).is_some()
    }

    /// `line` with the mark. Whatever else its comment says is kept.
    pub fn put(self, line: &str, value: impl Into<Json>) -> String {
        let mut metadata = metadata_of(line);
        metadata.insert(self.key().into(), value.into());
        with_metadata(line, metadata)
    }

    /// `line` without the mark.
    pub fn remove(self, line: &str) -> String {
        let mut metadata = metadata_of(line);
        match metadata.remove(self.key()) {
            Some(_) => with_metadata(line, metadata),
            None => line.to_owned(),
        }
    }

    /// A line that holds only the mark, for a section.
    pub fn comment_line(self, value: impl Into<Json>) -> String {
        self.put("", value)
    }

    /// What the mark holds, if `line` is a comment line with it.
    pub fn read_comment_line(self, line: &str) -> Option<Json> {
        is_comment_line(line).then(|| self.read(line))?
    }
}

/// Whether the line holds nothing but a mark.
pub fn is_comment_line(line: &str) -> bool {
    line.trim_start().starts_with(COMMENT_LINE)
}

/// Takes the marks out of the metadata of a server or a bind, since they are not the user's.
pub(super) fn strip(metadata: &mut Map<String, Json>) {
    for mark in [Mark::Held, Mark::Pending, Mark::Slot, Mark::Retired] {
        metadata.remove(mark.key());
    }
}

/// A line's comment as an object, the way the API reads it.
pub(super) fn metadata_of(line: &str) -> Map<String, Json> {
    let plain = |comment: &str| Map::from_iter([(PLAIN_COMMENT.to_owned(), comment.into())]);
    let parse = |comment| serde_json::from_str(comment).unwrap_or_else(|_| plain(comment));
    words::split(line).comment.map(parse).unwrap_or_default()
}

/// `line` with this object in place of its comment.
pub(super) fn with_metadata(line: &str, metadata: Map<String, Json>) -> String {
    let text = words::join(&words::split(line).words);
    let comment = match metadata.get(PLAIN_COMMENT).and_then(Json::as_str) {
        _ if metadata.is_empty() => return format!("  {text}"),
        Some(plain) if metadata.len() == 1 && !plain.contains(['\r', '\n']) => plain.to_owned(),
        _ => Json::Object(metadata).to_string(),
    };
    format!("  {}", format!("{text} # {comment}").trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_comes_and_goes_and_leaves_the_comment() {
        for line in [
            "  server a h:1",
            "  server a h:1 # mine",
            r#"  server a h:1 # {"team":"x"}"#,
        ] {
            let marked = Mark::Pending.put(line, "b");
            assert_eq!(Mark::Pending.read(&marked), Some("b".into()));
            assert!(!Mark::Held.is_on(&marked) && !is_comment_line(&marked));
            assert_eq!(Mark::Pending.remove(&marked), line);
        }
        assert_eq!(
            Mark::Retired.comment_line(true),
            r#"  # {"terraform_retired":true}"#
        );
    }
}
