//! The name of a stored file, and the directory that it is kept in.

use std::fmt;

/// What a file holds. The API has one storage directory for each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum StorageKind {
    Certificates,
    Maps,
    General,
}

/// A file in the API's storage, under the name that the API stores it by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoredFile {
    kind: StorageKind,
    name: String,
}

impl StorageKind {
    pub(super) fn segment(self) -> &'static str {
        match self {
            StorageKind::Certificates => "ssl_certificates",
            StorageKind::Maps => "maps",
            StorageKind::General => "general",
        }
    }

    /// What it holds, for messages.
    pub fn noun(self) -> &'static str {
        match self {
            StorageKind::Certificates => "certificate",
            StorageKind::Maps => "map",
            StorageKind::General => "file",
        }
    }
}

impl StoredFile {
    /// Changes `name` as the API would, so that the API has nothing left to change. Otherwise it
    /// would store the map `a.txt` as `a.txt.map`, and then look for it as `a_txt.map`.
    pub fn new(kind: StorageKind, name: &str) -> StoredFile {
        let plain = |part: &str| {
            let odd = |c: &char| !c.is_ascii_alphanumeric() && !"_-".contains(*c);
            let mut letters: Vec<char> = part.chars().collect();
            letters.dedup_by(|a, b| odd(a) && odd(b));
            letters
                .iter()
                .map(|c| if odd(c) { '_' } else { *c })
                .collect::<String>()
        };
        let name = match name.rsplit_once('.') {
            _ if kind == StorageKind::Maps => {
                format!("{}.map", plain(name.strip_suffix(".map").unwrap_or(name)))
            }
            Some((stem, extension)) => format!("{}.{}", plain(stem), plain(extension)),
            None => plain(name),
        };
        StoredFile { kind, name }
    }

    /// What the file holds.
    pub fn kind(&self) -> StorageKind {
        self.kind
    }

    /// The name on disk.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for StoredFile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {:?}", self.kind.noun(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_name_is_one_that_the_api_leaves_alone() {
        for (kind, given, stored) in [
            (
                StorageKind::Certificates,
                "a.example.com.pem",
                "a_example_com.pem",
            ),
            (
                StorageKind::Certificates,
                "*.example.com.pem",
                "_example_com.pem",
            ),
            (StorageKind::General, "blocked", "blocked"),
            (StorageKind::Maps, "hosts", "hosts.map"),
            (StorageKind::Maps, "hosts.txt", "hosts_txt.map"),
        ] {
            assert_eq!(StoredFile::new(kind, given).name(), stored);
            assert_eq!(StoredFile::new(kind, stored).name(), stored);
        }
    }
}
