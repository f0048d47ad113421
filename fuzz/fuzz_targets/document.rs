//! A whole file: printing, edits, the comparison of meaning, alerts and secrets. The input is a
//! `haproxy.cfg`.

#![no_main]

use terraform_provider_haproxy::config::{Document, Place, alerts, meaning, rules, words};

const SECRET: &str = "kX7qZ0vR9w";

/// Every line but those of the object at `place`, in any order.
fn others(document: &Document, place: &Place) -> Vec<String> {
    let mut lines: Vec<String> = document.lines().map(|(_, line)| line.to_owned()).collect();
    for own in document.image(place) {
        lines.remove(lines.iter().position(|line| *line == own).unwrap());
    }
    lines.sort();
    lines
}

fn check_edit(document: &Document, place: &Place) {
    let image: Vec<String> = document
        .image(place)
        .iter()
        .map(|line| format!("{line} "))
        .collect();
    if image.is_empty() {
        return;
    }
    let mut edited = document.clone();
    edited.put(place, &image);
    let sorted = |mut lines: Vec<String>| {
        lines.sort();
        lines
    };
    assert_eq!(sorted(edited.image(place)), sorted(image));
    assert_eq!(others(&edited, place), others(document, place));
    assert!(
        Document::parse(&edited.to_string())
            .sections()
            .map(|it| &it.id)
            .eq(document.sections().map(|it| &it.id))
    );
}

fn check_secrets(text: &str) {
    let secret_lines = [
        format!("stats auth\tu:{SECRET}"),
        format!("user u insecure-password '{SECRET} 2' # was {SECRET}1"),
        format!("acme-vars a=b,  c={SECRET}3"),
    ];
    let file = Document::parse(&format!("{text}\nbackend z\n{}", secret_lines.join("\n")));
    let hazards = meaning::hazards(&file, &Document::default());
    let report = format!("line=1 msg=\"'u:{SECRET}' and '{SECRET} 2'\"\n[ALERT] {text}");
    let alerts = alerts::parse(&report, &file)
        .into_iter()
        .map(|alert| alert.text);
    for shown in hazards.iter().map(ToString::to_string).chain(alerts) {
        assert!(!shown.contains(SECRET), "{shown}");
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let document = Document::parse(text);
    let places: Vec<Place> = document.places().collect();
    assert_eq!(
        places.len(),
        text.trim_start_matches('\u{feff}').lines().count()
    );
    assert_eq!(meaning::hazards(&document, &document), []);
    let stored = Document::parse(&document.to_stored_text());
    assert_eq!(stored.sections().count(), document.sections().count());
    if !text.contains(SECRET) {
        check_secrets(text);
    }
    // A detached mark is put back on its rule, which changes that line.
    if text.contains(['\r', '\u{feff}']) || !text.ends_with('\n') || text.contains("mark_for") {
        return;
    }
    assert_eq!(document.to_string(), text);

    let from_windows = Document::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!(from_windows.to_string(), text);
    assert!(from_windows.places().eq(places.iter().cloned()));
    if !text.contains(['"', '\'', '\\']) {
        let with_tabs = Document::parse(&text.replace(' ', "\t"));
        assert!(with_tabs.places().eq(places.iter().cloned()));
        assert_eq!(meaning::hazards(&document, &with_tabs), []);
    }

    for place in places.iter().rev().step_by(5).take(3) {
        // A blank after these would become part of the word.
        if !document
            .image(place)
            .iter()
            .any(|line| words::split(line).unfinished)
        {
            check_edit(&document, place);
        }
        let all = document.image(&Place::rules(&place.section, ""));
        let own = [rules::with_mark("http-request deny", "g")];
        let mut edited = document.clone();
        edited.put(&Place::rules(&place.section, "g"), &own);
        assert_eq!(edited.image(&Place::rules(&place.section, "g")), own);
        let foreign = |lines: &[String]| -> Vec<String> {
            let list = rules::list(lines, "http-request").into_iter();
            list.filter(|line| rules::group_of(line).as_deref() != Some("g"))
                .cloned()
                .collect()
        };
        assert_eq!(
            foreign(&edited.image(&Place::rules(&place.section, ""))),
            foreign(&all)
        );
    }
});
