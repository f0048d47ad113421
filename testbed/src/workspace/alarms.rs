//! Finds the false alarms of the provider's check at plan time, in every apply that any test runs.

/// The summaries that say that the apply will fail.
const PREDICTS_FAILURE: [&str; 2] = [" exists already", "The apply is likely to fail"];

const MISSING_NAME: &str = "HAProxy has no ";

/// The first warning of the check that has no place in this output of an apply that succeeded.
pub fn first_false(text: &str) -> Option<&str> {
    let is_false = |warning: &&str| {
        // The summary and the source that the CLI quotes come before the provider's own words.
        let (head, _) = warning.split_once(" Node ").unwrap_or_default();
        PREDICTS_FAILURE.iter().any(|it| head.contains(it)) || misses_what_is_referred_to(head)
    };
    text.split("Warning: ").skip(1).find(is_false)
}

/// A name may be missed only if it is written as text, with no reference that would order it.
fn misses_what_is_referred_to(head: &str) -> bool {
    let name = head
        .strip_prefix(MISSING_NAME)
        .and_then(|it| it.split('"').nth(1));
    let (Some(name), Some((_, source))) = (name, head.split_once("\": ")) else {
        return false;
    };
    let is_text = |(at, _): (usize, &str)| !source[..at].ends_with('.');
    source.contains("haproxy_") && !source.match_indices(name).any(is_text)
}

#[test]
fn a_missing_name_is_a_false_alarm_only_behind_a_reference() {
    let warning = |source: &str| {
        format!(
            "Warning: HAProxy has no backend \"shop\" with haproxy_server.a, on main.tf line 3, in \
             resource \"haproxy_server\" \"a\": 3: parent_name = {source} Node http://a: The backend"
        )
    };
    assert!(first_false(&warning("\"shop\"")).is_none());
    assert!(first_false(&warning("haproxy_backend.shop.name")).is_some());
    assert!(first_false("Warning: The backend \"a\" exists already with b Node c").is_some());
}
