//! Makes the more specific of two settings win, such as `log_format` over `httplog`.
//!
//! HAProxy follows the last line that sets a thing, and the API writes lines in a fixed order of
//! its own. So the less specific setting is left out of the file.

use serde_json::Value as Json;

use crate::catalog::{Field, Fields};

const CODE: &str = "code";
const CODES: &str = "codes";

/// Whether a sibling can take precedence over this field.
pub fn can_lose(field: &Field) -> bool {
    !field.yields_to.is_empty() || field.leaves_codes_to.is_some()
}

fn has(object: &Fields, key: &str) -> bool {
    object
        .get(key)
        .is_some_and(|json| !json.is_null() && *json != false && *json != "")
}

/// Takes out of `owned` whatever a more specific field of it overrides.
pub fn apply(fields: &[Field], owned: &mut Fields) {
    for field in fields {
        let mut winners = field.yields_to.iter().filter(|key| has(owned, key));
        // A line that would defeat a configured setting has to go, even if someone else wrote it.
        let must_go = |key| owned.contains_key(&field.key) || !field.written_above.contains(key);
        if winners.any(must_go) {
            owned.insert(field.key.clone(), Json::Null);
        }
        if let Some(winner) = &field.leaves_codes_to {
            let taken = codes_of_pages(owned.get(winner));
            if let Some(lines) = owned.get_mut(&field.key) {
                leave_out_codes(field, lines, &taken);
            }
        }
    }
}

/// Whether a configured field takes precedence over `field`, and is in the file too.
pub fn is_overridden(field: &Field, owned: &Fields, live: &Fields) -> bool {
    let mut winners = field.yields_to.iter();
    winners.any(|key| has(owned, key) && has(live, key))
}

/// Whether `field` is in the file, but loses there to a less specific line below it, which
/// an apply of `owned` would take out.
pub fn is_defeated(fields: &[Field], field: &Field, owned: &Fields, live: &Fields) -> bool {
    let defeats = |other: &Field| {
        if other.leaves_codes_to.as_ref() == Some(&field.key) && owned.contains_key(&other.key) {
            let taken = codes_of_pages(live.get(&field.key));
            let mut lines = elements(live.get(&other.key)).iter();
            return lines.any(|line| {
                codes_of(other, line)
                    .iter()
                    .any(|code| taken.contains(code))
            });
        }
        other.yields_to.contains(&field.key)
            && !other.written_above.contains(&field.key)
            && has(live, &other.key)
    };
    has(live, &field.key) && fields.iter().any(defeats)
}

fn elements(list: Option<&Json>) -> &[Json] {
    list.and_then(Json::as_array).map_or(&[], Vec::as_slice)
}

/// The status codes of a list of `errorfile` lines.
fn codes_of_pages(pages: Option<&Json>) -> Vec<i64> {
    let pages = elements(pages).iter();
    pages.filter_map(|page| page.get(CODE)?.as_i64()).collect()
}

/// The status codes of one `errorfiles` line. A line that names none takes them all.
fn codes_of(field: &Field, line: &Json) -> Vec<i64> {
    match elements(line.get(CODES)) {
        [] => {
            let all = field
                .child(CODES)
                .into_iter()
                .flat_map(|codes| &codes.values);
            all.filter_map(|code| code.parse().ok()).collect()
        }
        named => named.iter().filter_map(Json::as_i64).collect(),
    }
}

/// Rewrites a list of `errorfiles` lines so that none has a code of `taken`.
fn leave_out_codes(field: &Field, lines: &mut Json, taken: &[i64]) {
    let Json::Array(list) = lines else {
        return;
    };
    list.retain_mut(|line| {
        let (lost, kept): (Vec<i64>, Vec<i64>) = codes_of(field, line)
            .into_iter()
            .partition(|code| taken.contains(code));
        let has_codes_left = !kept.is_empty();
        if let Some(line) = line.as_object_mut().filter(|_| !lost.is_empty()) {
            line.insert(CODES.into(), kept.into());
        }
        has_codes_left
    });
    if list.is_empty() {
        *lines = Json::Null;
    }
}
