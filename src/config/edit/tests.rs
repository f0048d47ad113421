//! Each case is a file and changes, and the snapshot is the diff of the file. Every edit is also
//! undone, which must give the same file back.

use expect_test::{Expect, expect};
use serde_json::{Value as Json, json};
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::*;
use crate::catalog::{BACKEND, DEFAULTS, Fields, OBJECTS, RULE_LISTS, SERVER, USER};
use crate::config::{Document, Extent, Place, SectionId};

/// `;` stands for a line end.
fn lines(text: &str) -> Vec<String> {
    text.split(';').map(str::to_owned).collect()
}

fn fields(json: Json) -> Fields {
    serde_json::from_value(json).unwrap()
}

fn server(section: &str, name: &str, action: Action) -> Change {
    let (keyword, parent) = section.split_once(' ').unwrap();
    Change {
        key: Key::line(&SERVER, &SectionId::new(keyword, parent), name),
        action,
    }
}

fn new_server(section: &str) -> Change {
    server(
        section,
        "new",
        Action::Create(fields(json!({"address": "h"}))),
    )
}

fn removal(keyword: &str, name: &str, force: bool) -> Change {
    let kind = OBJECTS.iter().find(|kind| kind.keyword == keyword).unwrap();
    Change {
        key: Key::section(kind, name),
        action: Action::Delete { force },
    }
}

/// The group `g` of `frontend f`, with a rule in each of these lists and none in the others.
fn group(keywords: &[&str], first: bool, create: bool) -> Change {
    let rules_for = |keyword| vec![Fields::new(); usize::from(keywords.contains(&keyword))];
    let lists = RULE_LISTS
        .iter()
        .map(|(_, kind)| (*kind, rules_for(kind.keyword)))
        .collect();
    let action = Action::Rules(GroupEdit {
        lists,
        placement: Placement {
            first,
            ..Placement::default()
        },
        create,
        ..GroupEdit::default()
    });
    Change {
        key: Key::rules(&SectionId::new("frontend", "f"), "g"),
        action,
    }
}

/// `rendered` is what the API gives for the first change.
fn check(file: &str, changes: &[Change], rendered: &str, expected: Expect) {
    let original = Document::parse(&lines(file).join("\n"));
    let place = changes[0].key.place.clone();
    let rendering = Rendering {
        before: original.image(&place),
        after: lines(rendered),
    };
    let renderings = Renderings::from([(place, rendering)]);
    let login = ("admin".to_owned(), "secret".into());
    let inputs = Inputs {
        doubts: None,
        renderings: Some(&renderings),
        model: None,
        login: Some(&login),
    };
    let Edited {
        file: mut edited,
        edits,
    } = match edit(&original, changes, inputs) {
        Ok(edited) => edited,
        Err(Obstacle::Refused(error)) => return expected.assert_eq(&error.to_string()),
        Err(Obstacle::NotRendered) => panic!("a rendering is missing"),
    };

    let (old, new) = (original.to_string(), edited.to_stored_text());
    let (old, new): (Vec<&str>, Vec<&str>) = (old.lines().collect(), new.lines().collect());
    let mut diff = Vec::new();
    for step in capture_diff_slices(Algorithm::Myers, &old, &new) {
        let (tag, old_range, new_range) = step.as_tag_tuple();
        let sign = if tag == DiffTag::Equal { ' ' } else { '-' };
        diff.extend(
            old[old_range]
                .iter()
                .map(|line| format!("{sign}{}", line.trim())),
        );
        diff.extend(
            new[new_range]
                .iter()
                .filter(|_| sign == '-')
                .map(|line| format!("+{}", line.trim())),
        );
    }
    expected.assert_eq(&diff.join("\n"));

    for undo in LineEdit::undoing(edits.iter()) {
        assert!(undo.make_if_untouched(&mut edited), "{undo:?}");
    }
    assert_eq!(edited.to_string(), original.to_string());
}

#[test]
fn a_removed_server_and_a_removed_group_come_back_in_their_place() {
    let delete = |name| server("backend b", name, Action::Delete { force: false });
    check(
        "backend b;server a h;server b h;server c h",
        &[delete("a"), delete("b")],
        "",
        expect![[r#"
             backend b
            -server a h
            -server b h
             server c h"#]],
    );
    let file = "frontend f;http-request deny # {\"terraform_rules\":\"g\"};http-request allow";
    check(
        file,
        &[group(&[], false, false)],
        "",
        expect![[r#"
         frontend f
        -http-request deny # {"terraform_rules":"g"}
         http-request allow"#]],
    );
}

#[test]
fn a_section_goes_and_comes_back_with_its_children() {
    let file = "backend a;# about b;backend b;mode tcp;acl x src 1;server s h;backend c";
    check(
        file,
        &[removal("backend", "b", true)],
        "",
        expect![[r#"
         backend a
        -# about b
        -backend b
        -mode tcp
        -acl x src 1
        -server s h
         backend c"#]],
    );
    check(
        file,
        &[removal("backend", "b", false)],
        "",
        expect![[r#"
        The backend "b" still holds:
          acl x
          server s

        Remove them first, or set `force_destroy = true` and apply that before you destroy."#]],
    );
}

#[test]
fn a_removal_takes_no_other_section_and_no_half_of_a_condition() {
    check(
        "backend b;mode tcp;future-section x;size 1",
        &[removal("backend", "b", true)],
        "",
        expect![[
            r#"The backend "b" is followed by the keyword `future-section`, which is not known as one of its settings. That may start a section of another kind, which would be removed too, so nothing was changed. Move those lines, or remove them by hand."#
        ]],
    );
    check(
        "backend b;.if X;backend c;.endif",
        &[removal("backend", "b", true)],
        "",
        expect![[r#"
            The change would alter what other lines mean, so it was not made.

            In backend "b": These lines would stand under an .if that is meant for others, or that .if would lose its end. Remove the condition, or choose a name that the API sorts outside it.
              line 1: backend b

            In backend "c": These lines would stand under an .if that is meant for others, or that .if would lose its end. Remove the condition, or choose a name that the API sorts outside it.
              line 3: backend c"#]],
    );
}

#[test]
fn what_the_api_needs_is_never_removed() {
    let file = "userlist api;user admin password $5$x;userlist staff;user admin insecure-password other;\
                program api;command /usr/bin/dataplaneapi";
    let user = |list| Change {
        key: Key::line(&USER, &SectionId::new("userlist", list), "admin"),
        action: Action::Delete { force: false },
    };
    check(
        file,
        &[user("api")],
        "",
        expect![[
            r#"The user "admin" in userlist "api" cannot be removed, since the provider logs in to the API with it. Without it nobody could reach the API to put it back, so nothing was changed. To stop managing it, use a `removed` block with `destroy = false`, or `state rm`."#
        ]],
    );
    check(
        file,
        &[removal("userlist", "api", true)],
        "",
        expect![[
            r#"The userlist "api" cannot be removed, since the API takes its users from it. Without it nobody could reach the API to put it back, so nothing was changed. To stop managing it, use a `removed` block with `destroy = false`, or `state rm`."#
        ]],
    );
    check(
        file,
        &[removal("program", "api", false)],
        "",
        expect![[
            r#"The program "api" cannot be removed, since it runs the API. Without it nobody could reach the API to put it back, so nothing was changed. To stop managing it, use a `removed` block with `destroy = false`, or `state rm`."#
        ]],
    );
    check(
        file,
        &[user("staff")],
        "",
        expect![[r#"
         userlist api
         user admin password $5$x
         userlist staff
        -user admin insecure-password other
         program api
         command /usr/bin/dataplaneapi"#]],
    );
}

#[test]
fn a_new_line_goes_where_it_always_applies() {
    check(
        "listen l;.if X;server a h;.endif;.if Y;backend c;.endif",
        &[new_server("listen l")],
        "",
        expect![[r#"
             listen l
             .if X
             server a h
             .endif
            +server new h
             .if Y
             backend c
             .endif"#]],
    );
    check(
        "backend b;mode tcp;future-section x;size 1",
        &[new_server("backend b")],
        "",
        expect![[r#"
             backend b
             mode tcp
            +server new h
             future-section x
             size 1"#]],
    );
    check(
        "backend b;server a h;server-template t 2 h",
        &[new_server("backend b")],
        "",
        expect![[r#"
             backend b
             server a h
            +server new h
             server-template t 2 h"#]],
    );
}

#[test]
fn a_group_leaves_the_verbatim_block_and_its_conditions_alone() {
    let file = "frontend f;http-request deny;###_config-snippet_### BEGIN;acl theirs src 1;.if X;\
                http-request allow;.endif;###_config-snippet_### END;default_backend b";
    let (lists, rendered) = (
        ["acl", "http-request"],
        "acl mine src 2;http-request tarpit",
    );
    check(
        file,
        &[group(&lists, false, true)],
        rendered,
        expect![[r#"
         frontend f
        +acl mine src 2 # {"terraform_rules":"g"}
         http-request deny
         ###_config-snippet_### BEGIN
         acl theirs src 1
         .if X
         http-request allow
         .endif
        +http-request tarpit # {"terraform_rules":"g"}
         ###_config-snippet_### END
         default_backend b"#]],
    );
    check(
        file,
        &[group(&lists, true, true)],
        rendered,
        expect![[r#"
         frontend f
        +acl mine src 2 # {"terraform_rules":"g"}
        +http-request tarpit # {"terraform_rules":"g"}
         http-request deny
         ###_config-snippet_### BEGIN
         acl theirs src 1
         .if X
         http-request allow
         .endif
         ###_config-snippet_### END
         default_backend b"#]],
    );
    check(
        file,
        &[group(&["acl"], true, true)],
        "acl theirs src 2",
        expect![[
            r#"The rule group "g" in frontend "f" defines the ACL "theirs", which a line of no group defines differently. HAProxy would merge the two, so nothing was changed. Give it another name."#
        ]],
    );
}

#[test]
fn new_settings_leave_every_other_line_in_its_order() {
    let update = Change {
        key: Key::section(&BACKEND, "b"),
        action: Action::Update(Fields::new()),
    };
    check(
        "backend b;mode http;http-request capture path len 9;server a h;retries 1;capture request header Host len 9",
        &[update],
        "backend b;mode http;retries 2;capture request header Host len 9;default-server check;fullconn 5",
        expect![[r#"
             backend b
             mode http
             http-request capture path len 9
            +default-server check
             server a h
            -retries 1
            +retries 2
             capture request header Host len 9
            +fullconn 5"#]],
    );
}

#[test]
fn a_new_defaults_section_takes_over_no_proxy() {
    let create = Change {
        key: Key::section(&DEFAULTS, "z"),
        action: Action::Create(Fields::new()),
    };
    let original = Document::parse("defaults a\nbackend b # note\n");
    let renderings = Renderings::from([(
        create.key.place.clone(),
        Rendering {
            before: Vec::new(),
            after: lines("defaults z"),
        },
    )]);
    let inputs = Inputs {
        renderings: Some(&renderings),
        ..Inputs::default()
    };
    assert_eq!(
        edit(&original, &[create], inputs).unwrap().file.to_string(),
        "defaults a\nbackend b from a # note\ndefaults z\n"
    );
}

#[test]
fn no_comment_is_stored_where_the_api_would_double_it() {
    let mark = r#"{"terraform_rules":"g"}"#;
    let file = format!(
        "frontend f;tcp-request session accept # old # old;tcp-request inspect-delay 1s # {mark} # {mark}"
    );
    check(
        &file,
        &[group(&["tcp-request"], false, true)],
        "tcp-request inspect-delay 5s",
        expect![[r#"
             frontend f
            -tcp-request session accept # old # old
            -tcp-request inspect-delay 1s # {"terraform_rules":"g"} # {"terraform_rules":"g"}
            +# old
            +tcp-request session accept
            +# {"mark_for":"tcp-request inspect-delay 5s","position":1,"of":2,"mark":{"terraform_rules":"g"}}
            +tcp-request inspect-delay 5s"#]],
    );
}

#[test]
fn a_detached_mark_finds_its_rule_after_other_owners_edits() {
    let file = "frontend f\n  tcp-request connection accept\n  tcp-request connection reject # {\"terraform_rules\":\"g\"}\n";
    let stored = Document::parse(file).to_stored_text();
    let own = |text: String| {
        Document::parse(&text).image(&Place::rules(&SectionId::new("frontend", "f"), "g"))
    };
    let marked = |rule: &str| {
        vec![format!(
            "  tcp-request connection {rule} # {{\"terraform_rules\":\"g\"}}"
        )]
    };
    assert_eq!(own(stored.clone()), marked("reject"));
    assert_eq!(
        own(stored.replace("  tcp-request connection accept\n", "")),
        marked("reject")
    );
    assert_eq!(
        own(stored.replace(
            "  tcp-request connection reject\n",
            "  tcp-request connection reject if x\n"
        )),
        marked("reject if x")
    );
    assert_eq!(
        own(stored.replace("  tcp-request connection reject\n", "")),
        Vec::<String>::new()
    );
    assert_eq!(Document::parse(&stored).to_stored_text(), stored);
}

#[test]
fn an_undo_leaves_a_later_change_alone_and_can_name_the_whole_file() {
    let mut file = Document::parse("backend b\n  server a h\n");
    let whole = LineEdit::new(&file, Place::whole_file(), lines("backend c"));
    assert!(whole.make_if_untouched(&mut file) && file.names("backend").eq(["c"]));
    let created = LineEdit::new(
        &Document::default(),
        SectionId::new("backend", "c").place(Extent::Settings),
        lines("backend c"),
    );
    file.put(&new_server("backend c").key.place, &lines("server new h"));
    assert!(
        !whole.reversed().make_if_untouched(&mut file)
            && !created.reversed().make_if_untouched(&mut file)
    );
    assert_eq!(file.to_string(), "backend c\nserver new h\n");
}
