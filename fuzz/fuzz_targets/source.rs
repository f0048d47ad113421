//! A user's text of whole sections: reading it, storing it, and finding it again. The input is a
//! `haproxy.cfg`.

#![no_main]

use std::collections::HashSet;
use std::sync::Arc;

use terraform_provider_haproxy::config::audience::Route;
use terraform_provider_haproxy::config::edit::{Inputs, TextEdit, edit};
use terraform_provider_haproxy::config::ownership::Owner;
use terraform_provider_haproxy::config::source::{self, Source};
use terraform_provider_haproxy::config::{Document, Section, diversion, drift};

/// The file after a change from one text to another, unless the change is refused.
fn changed(file: &Document, old: &Arc<Source>, new: &Arc<Source>) -> Option<(Document, usize)> {
    let text = TextEdit {
        old: old.clone(),
        new: new.clone(),
        ..TextEdit::default()
    };
    let edited = edit(file, &[text.into()], Inputs::default()).ok()?;
    Some((
        Document::parse(&edited.file.to_string()),
        edited.edits.len(),
    ))
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = source::bare_lines(text);
    for pair in Route::all_in(text.lines()).windows(2) {
        let (one, other) = (&pair[0].audience, &pair[1].audience);
        assert_eq!(one.is_apart_from(other), other.is_apart_from(one));
    }
    let (whole, stored) = (Document::parse(text), Default::default());
    let half = String::from_iter(text.split_inclusive('\n').step_by(2));
    let concern = diversion::Concern {
        is_origin: &|_| true,
        is_destination: &|_| true,
        is_failing: &|name| name.len() % 2 == 0,
    };
    let diverted = |to: &Document| diversion::between((&whole, &stored), (to, &stored), &concern);
    diverted(&Document::parse(&half));
    // HAProxy refuses two frontends of one name, and the second would be compared with the first.
    let ids: HashSet<_> = whole.sections().map(|it| &it.id).collect();
    assert!(ids.len() < whole.sections().count() || diverted(&whole).is_empty());
    let source = match Source::read(text) {
        Ok(source) => Arc::new(source),
        Err(error) => return assert!((1..=text.lines().count()).contains(&error.line)),
    };
    let map = source.to_map();
    let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(Source::read(&from_windows).unwrap().to_map(), map);
    let entries = map.iter().map(|(key, text)| (key.as_str(), text.as_str()));
    let of_map = Source::read_map(entries).unwrap();
    assert_eq!(of_map.sections.len(), source.sections.len());

    let nothing = Arc::default();
    let Some((file, _)) = changed(&Document::default(), &nothing, &source) else {
        return;
    };
    // HAProxy refuses a file that lacks a `defaults` section which it names.
    let lacks_defaults = |section: &Section| {
        let names_one = section.header().is_some_and(|it| it.from.is_some());
        names_one && file.defaults_of(section).is_none()
    };
    if file.sections().any(lacks_defaults) {
        return;
    }
    // A text that lowers the level of the API's socket is refused once the file has that socket.
    let sockets = text.lines().filter(|line| line.contains("socket"));
    if sockets.count() > 1 {
        return;
    }
    let owner = Owner {
        name: "",
        is_exclusive: false,
        lifelines: &[],
    };
    assert_eq!(drift::revision(&file, &source, owner), []);
    assert_eq!(changed(&file, &source, &source).unwrap().1, 0);
    changed(&file, &source, &nothing).unwrap();
});
