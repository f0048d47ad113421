//! The states that each release wrote, in `tests/states`, must open with nothing to change.

mod fixture;
mod recipes;
mod record;
mod stage;

use std::collections::{BTreeMap, BTreeSet};

use self::fixture::{Fixture, releases};
use self::recipes::Recipe;
use self::stage::Stage;
use crate::support::*;

/// Plans with and without a refresh. Both must update just these addresses.
#[track_caller]
fn assert_plans(tf: &Workspace, updates: &[String]) {
    let expected: BTreeMap<_, _> = updates
        .iter()
        .map(|address| (address.clone(), "update".to_owned()))
        .collect();
    for options in [&["-refresh=false"][..], &[]] {
        let planned = tf.plan_with(options).unwrap();
        assert_eq!(
            planned,
            expected,
            "{}",
            tf.run(&[&["plan"], options].concat()).unwrap().stdout
        );
    }
}

fn open(fixture: &Fixture) -> Result<()> {
    let Fixture { terms, .. } = fixture;
    if fixture.state.contains("\"sensitive_attributes\": [\n") {
        cli_with!(SensitiveMarks);
    }
    let Some(stage) = Stage::start(terms, fixture.nodes.len())? else {
        return Ok(());
    };
    stage.install(&fixture.nodes)?;
    stage.tf.write(stage.fill(&fixture.configuration))?;
    stage.put_state(&fixture.state)?;
    assert_ne!(stage.tf.state()?.len(), 0);

    assert_plans(&stage.tf, &terms.repairs);
    if terms.repairs.is_empty() {
        assert_eq!(stage.nodes_that_saw(|seen| seen.method != "GET"), [0; 0]);
    } else {
        assert_eq!(stage.nodes_that_saw(is_commit), [0; 0]);
        assert!(
            stage.signs(terms)?.values().any(|is_there| !is_there),
            "no node deviates"
        );
        stage.tf.apply()?;
        assert_eq!(stage.nodes_that_saw(is_commit), [stage.nodes.len() - 1]);
        assert_plans(&stage.tf, &[]);
    }
    stage.assert_signs(terms, true)?;

    stage.tf.destroy()?;
    stage.assert_signs(terms, false)?;
    for node in &stage.nodes {
        assert_eq!(
            Vec::from_iter(stage::stored_files(&node.bed)?.into_keys()),
            [""; 0]
        );
    }
    Ok(())
}

/// Opens the fixture `name` of every release that has one.
fn open_all(name: &str, recipe: fn() -> Result<Recipe>) -> Result<()> {
    real_api_only!();
    let current = fixture::root().join(env!("CARGO_PKG_VERSION")).join(name);
    if std::env::var_os("HAPROXY_RECORD_STATES").is_some() && !current.exists() {
        let Some(fixture) = record::record(recipe()?)? else {
            return Ok(());
        };
        fixture.write(&current)?;
    }
    let folders = releases()?.into_iter().map(|release| release.join(name));
    let folders: Vec<_> = folders.filter(|folder| folder.exists()).collect();
    assert!(!folders.is_empty(), "no release has the fixture {name}");
    for folder in folders {
        println!("opening {}", folder.display());
        open(&Fixture::read(&folder)?)?;
    }
    Ok(())
}

/// A test for each recipe, so that each is skipped or fails by itself.
macro_rules! fixtures {
    ($($name:ident),*) => {
        const NAMES: &[&str] = &[$(stringify!($name)),*];

        mod opens {
            $(#[test]
            fn $name() -> anyhow::Result<()> {
                super::open_all(stringify!($name), super::recipes::$name)
            })*
        }
    };
}
fixtures!(
    any_version,
    before_3_3,
    from_3_2,
    from_3_4,
    write_only,
    text,
    slots_and_lines,
    two_nodes
);

#[test]
fn every_resource_type_is_in_a_fixture_that_is_opened() -> Result<()> {
    let tf = workspace("http://127.0.0.1:9")?;
    let schemas: Value = serde_json::from_str(&tf.run(&["providers", "schema", "-json"])?.stdout)?;
    let provider = schemas["provider_schemas"]
        .as_object()
        .unwrap()
        .values()
        .next()
        .unwrap();
    let mut missing: BTreeSet<_> = provider["resource_schemas"]
        .as_object()
        .unwrap()
        .keys()
        .collect();
    assert!(!missing.is_empty());
    for release in releases()? {
        for folder in fixture::folders(&release)? {
            assert!(
                NAMES.iter().any(|name| folder.ends_with(name)),
                "no test opens {}",
                folder.display()
            );
            let state = Fixture::read(&folder)?.state;
            missing.retain(|name| !state.contains(&format!("\"type\": \"{name}\"")));
        }
    }
    assert!(
        missing.is_empty(),
        "in no fixture: {missing:?}. CONTRIBUTING.md says how to record them"
    );
    Ok(())
}
