//! Splitting, quoting, units and a rule's mark. The input is one line.

#![no_main]

use terraform_provider_haproxy::catalog::units::{MILLISECOND, Measure, SECOND};
use terraform_provider_haproxy::config::rules;
use terraform_provider_haproxy::config::words::{self, Split, split, unquote, unquote_word};

fn arguments(line: &str) -> Vec<String> {
    split(line)
        .words
        .into_iter()
        .map(|word| unquote_word(word).into_owned())
        .collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let pieces = split(text);
    for word in &pieces.words {
        assert_eq!(split(word).words, [*word]);
    }
    // No line can hold these, and validation refuses them.
    if text.contains(['\n', '\r', '\0']) {
        return;
    }

    let quoted = words::quote(text);
    assert_eq!(
        split(&quoted),
        Split {
            words: vec![&quoted],
            comment: None,
            unfinished: false
        }
    );
    assert_eq!(unquote(&quoted), text);
    assert!(!words::is_interpreted(&quoted), "{quoted}");
    assert_eq!(unquote(&words::quote_around_line_ends(text)), text);

    let has_open_quote = split(&format!("{text}x")).unfinished;
    if !has_open_quote {
        let marked = rules::with_mark(text, "g");
        assert_eq!(rules::group_of(&marked).as_deref(), Some("g"));
        assert_eq!(arguments(&marked), arguments(text));
    }

    for (measure, unit) in [
        (Measure::Time, MILLISECOND),
        (Measure::Time, SECOND),
        (Measure::Size, 1024),
    ] {
        if let Some(count) = measure.parse(text, unit) {
            assert_eq!(
                measure.parse(&measure.format(count, unit), unit),
                Some(count)
            );
        }
    }
});
