//! Compares paths on the node, whose links cannot be followed from here. No I/O.

/// The last part of a path.
pub fn name(path: &str) -> &str {
    path.trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or(path)
}

/// All but the last part of a path.
pub fn directory(path: &str) -> &str {
    path.rsplit_once('/')
        .map_or("", |(directory, _)| directory)
        .trim_end_matches('/')
}

/// Whether `spelled` is taken for a storage directory. A link usually replaces the start of a
/// path, as `/etc/haproxy` does in the official image, so only the last part is compared.
pub fn is_same_directory(spelled: &str, stored: &str) -> bool {
    name(spelled) == name(stored)
}

/// Whether `spelled` is taken for the stored file: it has that name in the same directory, or it is
/// a bare file name, as under `crt-base`.
pub fn is_same_file(spelled: &str, stored: &str) -> bool {
    let is_bare_name = !spelled.contains('/') && spelled.contains('.');
    name(spelled) == name(stored)
        && (is_bare_name || is_same_directory(directory(spelled), directory(stored)))
}
