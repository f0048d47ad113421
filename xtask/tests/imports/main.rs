//! No two files or folders import each other, directly or through others.

#![cfg(unix)]

mod circles;
mod modules;

use anyhow::{Result, ensure};

fn assert_no_circle(root: &str) -> Result<()> {
    let circles = circles::find(&testbed::repository().join(root))?;
    ensure!(
        circles.is_empty(),
        "each group of files in the crate of {root} closes a circle. Move what both sides need \
         into a file of its own.\n\n{}",
        circles.join("\n")
    );
    Ok(())
}

#[test]
fn imports_of_the_provider_form_no_circle() -> Result<()> {
    assert_no_circle("src/lib.rs")
}

#[test]
fn imports_of_the_test_bed_form_no_circle() -> Result<()> {
    assert_no_circle("testbed/src/lib.rs")
}

#[test]
fn imports_of_xtask_form_no_circle() -> Result<()> {
    assert_no_circle("xtask/src/main.rs")
}

/// Returns the circles of a crate that has these files.
fn circles_in(files: &[(&str, &str)]) -> Result<Vec<String>> {
    let source = tempfile::tempdir()?;
    for (name, text) in files {
        let path = source.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap())?;
        std::fs::write(path, text)?;
    }
    circles::find(&source.path().join("lib.rs"))
}

#[test]
fn imports_are_found_however_they_are_written() -> Result<()> {
    let with_b = |b| {
        circles_in(&[
            ("lib.rs", "mod a; mod b; pub use a::{A as Renamed, a};"),
            ("a.rs", "use crate::b::B; pub struct A; pub fn a() {}"),
            ("b.rs", &format!("pub struct B; {b}")),
        ])
    };
    for (b, item) in [
        ("use crate::a::A;", "A"),
        ("use super::Renamed;", "A"),
        ("use super::a;", "a"),
        ("use super::*; fn f(_: Renamed) {}", "A"),
        ("use crate::a::{self}; fn f() { a::A::new(); }", "A"),
        ("fn f() -> Vec<crate::Renamed> {}", "A"),
        ("fn f() { use super::a::A; }", "A"),
        ("fn f() { vec![S { field: super::a::A }]; }", "A"),
        (
            "#[cfg(not(test))] mod inner { use super::super::a::A; }",
            "A",
        ),
    ] {
        let expected = format!("a.rs -> b.rs: B\nb.rs -> a.rs: {item}\n");
        assert_eq!(with_b(b)?, [expected], "{b}");
    }
    for b in [
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "#[cfg(test)] use crate::a::A;",
        "/// See [`crate::a::A`].\nfn f(a: other::a::A) {}",
    ] {
        assert_eq!(with_b(b)?, [""; 0], "{b}");
    }
    Ok(())
}

#[test]
fn imports_between_folders_are_a_circle_even_if_no_file_is_in_one() -> Result<()> {
    let circles = circles_in(&[
        ("lib.rs", "mod a; mod b; mod c;"),
        ("a/mod.rs", "pub mod high; mod low; pub use low::Low;"),
        ("a/high.rs", "use crate::b::B;"),
        ("a/low.rs", "pub struct Low;"),
        ("b.rs", "use crate::c::C; pub struct B;"),
        ("c.rs", "use crate::a::Low; pub struct C;"),
    ])?;
    assert_eq!(
        circles,
        ["a/high.rs -> b.rs: B\nb.rs -> c.rs: C\nc.rs -> a/low.rs: Low\n"]
    );
    Ok(())
}

#[test]
fn imports_from_a_parent_are_a_circle_only_if_the_parent_defines_the_item() -> Result<()> {
    let with_child = |child| {
        circles_in(&[
            ("lib.rs", "mod a;"),
            (
                "a.rs",
                "mod child; mod low; use low::Low; struct Own; fn f() { child::run() }",
            ),
            ("a/low.rs", "pub struct Low;"),
            ("a/child.rs", &format!("{child} pub fn run() {{}}")),
        ])
    };
    assert_eq!(with_child("use super::Low;")?, [""; 0]);
    assert_eq!(
        with_child("use super::Own;")?,
        ["a/child.rs -> a.rs: Own\na.rs -> a/child.rs: run\n"]
    );
    Ok(())
}
