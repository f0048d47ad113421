//! The file check as a node runs it: `config::meaning`, and what only the running HAProxy can tell.

use std::collections::HashSet;

use super::error::Error;
use super::retry::RetryingClient;
use crate::config::meaning::{self, Hazard, Problem};
use crate::config::{Document, Header, SectionId, words};

/// The three versions of the file that one write involves.
pub struct Write<'a> {
    /// The file before it.
    pub before: &'a Document,
    /// What the file is meant to say afterwards.
    pub intended: &'a Document,
    /// What the API makes of that.
    pub stored: &'a Document,
}

/// Every way in which the write changes what it was not meant to. `own_proxies` names those that
/// this run has created or removed.
pub async fn hazards(
    api: &RetryingClient,
    write: Write<'_>,
    own_proxies: &HashSet<String>,
) -> Result<Vec<Hazard>, Error> {
    let mut hazards = meaning::hazards(write.intended, write.stored);
    let (old_last, new_last) = (
        write.before.names("defaults").last(),
        write.stored.names("defaults").last(),
    );
    if old_last.is_none() {
        // Every proxy inherits from a file's first `defaults`. That is meant for the proxies that
        // come with it, and it does nothing while the section is empty.
        let mut all_defaults = write
            .stored
            .sections()
            .filter(|section| section.id.keyword == "defaults");
        let has_settings = all_defaults.any(|section| section.lines().nth(1).is_some());
        let is_foreign =
            |id: &SectionId| write.before.section(id).is_some() && !own_proxies.contains(&id.name);
        hazards.retain(|it| {
            it.problem != Problem::OtherDefaults || (has_settings && is_foreign(&it.section))
        });
        let inheriting = hazards
            .iter_mut()
            .filter(|hazard| hazard.problem == Problem::OtherDefaults);
        inheriting.for_each(|hazard| hazard.problem = Problem::FirstDefaults);
    }
    if old_last != new_last {
        // The API knows one file only. A proxy that runs and is not in it shows that there is
        // another.
        let in_file = |file: &Document| -> HashSet<String> {
            // Sections under an `.if` stand inside another one, so only their headers show them.
            let headers = file.lines().filter_map(|(_, line)| Header::parse(line));
            let proxies = headers.filter(|it| SectionId::new(it.keyword, "").is_proxy());
            proxies
                .filter_map(|it| it.name)
                .map(words::unquote)
                .collect()
        };
        let known = &(&in_file(write.before) | &in_file(write.intended)) | own_proxies;
        let mut strangers = api.retrying(|| api.client.running_proxies()).await?;
        strangers.retain(|name| !known.contains(name));
        if !strangers.is_empty() {
            let section = SectionId::new("defaults", old_last.or(new_last).unwrap_or_default());
            hazards.push(Hazard {
                section,
                problem: Problem::OtherLastDefaults,
                lines: strangers.into_iter().collect(),
            });
        }
    }
    Ok(hazards)
}
