//! What a routing table is made of.

use std::collections::HashMap;

use super::audience::Audience;

/// What the stored files hold, as far as routes depend on that.
#[derive(Default)]
pub struct Stored<'a> {
    /// The keys and values of each map that could be read, by its file name.
    pub maps: HashMap<&'a str, Vec<(&'a str, &'a str)>>,
    /// The files that have patterns or keys which the other side of a comparison lacks, each with a
    /// word that stands for those.
    pub surplus: Vec<(&'a str, &'static str)>,
}

/// Some requests of a frontend, and the backend that gets them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Way {
    /// The name of that backend, which may not exist.
    pub backend: String,
    /// The requests, some of which an earlier way may take.
    pub audience: Audience,
    /// The requests may well go elsewhere: the name comes from the request or from a map that cannot
    /// be read, or the condition asks whether the backend has a server.
    pub is_guess: bool,
}
