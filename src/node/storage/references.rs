//! What the configuration's text says about a stored file. No I/O.
//!
//! The text shows neither links nor other `-f` files. So it may prove that a file is used, and
//! never that it is not.

use std::collections::BTreeSet;
use std::path::Path;

use super::map_text::Entries;
use super::paths;
use crate::config::{Document, words};
use crate::dataplane::storage::StoredFile;

/// The converters that walk a map in its order. The others look it up in a tree.
const FIRST_MATCH: [&str; 5] = ["map_reg", "map_sub", "map_dir", "map_dom", "map_end"];

/// The text of a configuration, searched for the files that it names.
pub struct References(pub String);

impl References {
    /// The words of each line, without quotes or comments. Lines without `text` are left empty.
    fn lines(&self, text: &str) -> impl Iterator<Item = Vec<String>> {
        let unquoted = |word| words::unquote_word(word).into_owned();
        let may_hold = move |line: &str| {
            line.contains(text) || ['"', '\'', '\\'].into_iter().any(|c| line.contains(c))
        };
        let lines = self
            .0
            .lines()
            .map(move |line| if may_hold(line) { line } else { "" });
        lines.map(move |line| words::split(line).words.into_iter().map(unquoted).collect())
    }

    /// The argument of each `crt`.
    fn certificates(&self) -> impl Iterator<Item = String> {
        self.lines("crt").flat_map(|words| {
            words
                .iter()
                .zip(words.iter().skip(1))
                .filter(|(word, _)| *word == "crt")
                .map(|(_, it)| it.clone())
                .collect::<Vec<_>>()
        })
    }

    /// The numbers of the lines that name the file, in any spelling that is taken for `path`.
    pub fn lines_naming(&self, path: &str) -> Vec<usize> {
        let is_it = |piece: &str| paths::is_same_file(piece, path);
        let names = |words: &[String]| {
            let is_text = |word: &String| {
                matches!(
                    word.as_str(),
                    "description" | "server" | "backend" | "frontend"
                )
            };
            // The word after these keywords is a name or prose. It may well be the host that a
            // certificate is named for.
            let skipped = if words.first().is_some_and(is_text) {
                2
            } else {
                0
            };
            words
                .iter()
                .skip(skipped)
                .flat_map(|word| word.split(['(', ')', ',', '@']))
                .any(is_it)
        };
        self.lines(paths::name(path))
            .zip(1..)
            .filter(|(words, _)| names(words))
            .map(|(_, number)| number)
            .collect()
    }

    /// Whether any line may mean the file, however it spells the directory.
    pub fn mentions(&self, file: &StoredFile) -> bool {
        self.lines(file.name())
            .flatten()
            .any(|word| word.contains(file.name()))
    }

    /// Whether every line that mentions the file takes an ACL's patterns from it.
    pub fn uses_only_as_patterns(&self, file: &StoredFile) -> bool {
        let is_it = |piece: &str| paths::name(piece) == file.name();
        self.lines(file.name()).all(|words| {
            let mut pairs = words.iter().zip(words.iter().skip(1));
            pairs.all(|(before, word)| {
                let is_path = word.contains(['/', '.']) && word.split(['(', ')', ',']).any(is_it);
                before == "-f" || !is_path
            })
        })
    }

    /// Whether a `crt` loads the whole directory that `path` is in.
    pub fn loads_directory_of(&self, path: &str) -> bool {
        self.certificates()
            .any(|it| paths::is_same_directory(&it, paths::directory(path)))
    }

    /// Whether a bind takes a list of certificates, whose lines cannot be seen from here.
    pub fn has_crt_list(&self) -> bool {
        self.lines("crt-list")
            .flatten()
            .any(|word| word == "crt-list")
    }

    /// Whether a `crt` may load a directory, which could be the storage under another name.
    pub fn may_load_a_directory(&self) -> bool {
        self.certificates()
            .any(|it| Path::new(&it).extension().is_none())
    }

    /// Whether it may load a file that it does not name. Only TLS and Lua do, as with a directory
    /// of certificates, the key beside one, or a script's module.
    pub fn may_load_unnamed_files(&self) -> bool {
        let signs = ["ssl", "crt", "ca-", "issuers", "lua", "httpclient"];
        let has_sign = |word: &str| !word.contains('/') && signs.iter().any(|it| word.contains(it));
        self.0.split_whitespace().any(has_sign)
    }

    /// Whether a converter takes the first line of the map that matches.
    pub fn takes_first_match(&self, map: &StoredFile) -> bool {
        self.is_read_by(map, &FIRST_MATCH)
    }

    /// Whether the order of these entries decides a lookup. Numbers are matched in order too, which
    /// counts where a key is a range.
    pub fn depends_on_order(&self, map: &StoredFile, entries: &Entries) -> bool {
        let has_range = || entries.iter().any(|(key, _)| key.contains(':'));
        self.takes_first_match(map) || (self.is_read_by(map, &["map_int"]) && has_range())
    }

    fn is_read_by(&self, map: &StoredFile, converters: &[&str]) -> bool {
        let reads_it = |call: &str| {
            let path = call.split(['(', ',', ')']).nth(1).unwrap_or_default();
            path.rsplit('/').next() == Some(map.name())
        };
        self.lines(map.name()).flatten().any(|word| {
            converters
                .iter()
                .any(|converter| word.split(converter).skip(1).any(reads_it))
        })
    }
}

/// Those of `names` that are the name of no proxy in any of these configurations.
pub fn without_proxies_of(texts: &[References], names: &BTreeSet<String>) -> BTreeSet<String> {
    let mut others = names.clone();
    for References(text) in texts {
        for section in Document::parse(text).sections() {
            others.remove(&section.id.name);
        }
    }
    others
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataplane::storage::StorageKind;

    #[test]
    fn a_file_is_told_from_its_namesakes() {
        let usage = References(
            "bind :443 ssl crt a.pem crt /ssl/\n# crt /ssl/a.pem\nbind :444 ssl crt /other/a.pem\n\
             use_backend %[path,map_reg(/maps/a.map,x),map(/maps/b.map)]\n"
                .into(),
        );
        assert_eq!(usage.lines_naming("/ssl/a.pem"), [1]);
        assert_eq!(usage.lines_naming("/maps/b.map"), [4]);
        assert!(
            usage.loads_directory_of("/ssl/b.pem") && !usage.loads_directory_of("/other/b.pem")
        );
        assert_eq!(
            ["a", "b"]
                .map(|name| usage.takes_first_match(&StoredFile::new(StorageKind::Maps, name))),
            [true, false]
        );
    }
}
