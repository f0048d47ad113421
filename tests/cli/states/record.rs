//! Has this build write a fixture.

use super::fixture::{Files, Fixture};
use super::recipes::Recipe;
use super::stage::{Stage, capture};
use crate::lifecycle::{options_for, write_files};
use crate::support::*;

/// `None` if the programs do not meet the recipe's terms.
pub fn record(
    Recipe {
        terms,
        cases,
        sections,
        configuration,
        deviations,
    }: Recipe,
) -> Result<Option<Fixture>> {
    let count = if deviations.is_empty() { 1 } else { 2 };
    let Some(stage) = Stage::start(&terms, count)? else {
        return Ok(None);
    };
    let config = options_for(&cases, stage.nodes[0].bed.haproxy_version()).config + sections;
    stage
        .nodes
        .iter()
        .try_for_each(|node| write_files(&node.bed))?;
    stage.install(&vec![
        Files::from([("haproxy.cfg".to_owned(), config)]);
        count
    ])?;
    stage.tf.write(stage.fill(&configuration))?;
    assert_eq!(stage.tf.run(&["fmt", "main.tf"])?.code, 0);
    stage.tf.apply()?;
    stage.assert_signs(&terms, true)?;

    if let [_, last] = &stage.nodes[..] {
        last.bed.api().edit_raw(|file| {
            deviations.iter().fold(file, |file, (from, to)| {
                assert_contains(&file, &[from]);
                file.replacen(from, to, 1)
            })
        })?;
        assert_eq!(
            stage
                .tf
                .run(&["apply", "-refresh-only", "-auto-approve"])?
                .code,
            0
        );
    }
    Ok(Some(Fixture {
        terms,
        configuration: stage.blank(&std::fs::read_to_string(stage.tf.dir().join("main.tf"))?),
        state: stage.take_state()?,
        nodes: stage
            .nodes
            .iter()
            .map(|node| capture(&node.bed))
            .collect::<Result<_>>()?,
    }))
}
