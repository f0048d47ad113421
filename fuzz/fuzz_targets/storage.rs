//! The input is read both as a map file and as PEM.

#![no_main]

use fuzz::{parse_map, print_map, with_entry};
use terraform_provider_haproxy::node::storage::{Chain, PrivateKey};

fn check_map(text: &str) {
    let content = parse_map(text);
    assert_eq!(parse_map(print_map(&content)), content);
    assert_eq!(
        parse_map(text.replace('\n', "\r\n")).entries,
        content.entries
    );
    for key in content
        .entries
        .first()
        .map(|(key, _)| key.as_str())
        .into_iter()
        .chain(["new"])
    {
        for value in [None, Some("two # words")] {
            let edited = parse_map(with_entry(text.as_bytes(), key, value));
            assert_eq!(edited.value(key), value);
            let is_other = |entry: &&(String, String)| entry.0 != key;
            assert!(
                edited
                    .entries
                    .iter()
                    .filter(is_other)
                    .eq(content.entries.iter().filter(is_other))
            );
        }
    }
}

fn check_pem(text: &str) {
    let from_windows = format!("\u{feff}{}", text.replace('\n', " \r\n\t"));
    let chain = Chain::parse(text);
    assert!(chain == Chain::parse(&from_windows));
    assert!(PrivateKey::parse(text) == PrivateKey::parse(&from_windows));
    if let Ok(chain) = chain {
        assert_eq!(chain.fingerprint().len(), 95);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    check_map(text);
    check_pem(text);
});
