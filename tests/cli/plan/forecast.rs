//! Holds a preview against what the apply then does. It knows only the command's output.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};

use super::support::*;

/// The lines of each section, by the first two words of its header.
type Sections = BTreeMap<String, Vec<String>>;

pub struct Forecast {
    output: String,
    /// The node's file with the preview's diff applied.
    predicted: Sections,
    reloads_before: u64,
}

impl Forecast {
    /// Plans and previews the present configuration.
    pub fn of(site: &Site) -> Result<Forecast> {
        let output = preview(&site.proxy.url(), &plan_json(&site.tf)?, &[])?;
        ensure!(output.code == 0, "{}", output.stdout + &output.text);
        let patched = patched(sections(&site.bed.file()?), &output.stdout);
        Ok(Forecast {
            predicted: patched.context(output.stdout.clone())?,
            output: output.stdout,
            reloads_before: site.bed.reloads()?,
        })
    }

    pub fn output(&self) -> &str {
        &self.output
    }

    /// Demands that the node's file is the predicted one, and with `counts_reloads` also that
    /// HAProxy has reloaded if and only if that was predicted.
    pub fn compare(&self, site: &Site, counts_reloads: bool) -> Result<()> {
        let (output, real) = (&self.output, sections(&site.bed.file()?));
        ensure!(
            self.predicted.keys().eq(real.keys()),
            "other sections than in:\n{output}"
        );
        for (predicted, real) in self.predicted.values().zip(real.values()) {
            // The API chooses the order of a section's lists. The order within each counts.
            let [predicted, real] = [predicted, real].map(|lines| {
                let mut lines = lines.clone();
                lines.sort_by_key(|line| line.split(' ').next().map(str::to_owned));
                lines
            });
            let is_same = predicted.len() == real.len() && predicted.iter().zip(&real).all(fits);
            ensure!(is_same, "{predicted:#?} became {real:#?} after:\n{output}");
        }
        let has_reloaded = site.bed.reloads()? > self.reloads_before;
        let expected = if has_reloaded {
            "HAProxy reloads:"
        } else {
            "HAProxy does not reload."
        };
        let is_open = output.contains("HAProxy may reload:");
        ensure!(
            !counts_reloads || is_open || output.contains(expected),
            "no {expected:?} in:\n{output}"
        );
        Ok(())
    }
}

fn fits((predicted, real): (&String, &String)) -> bool {
    match predicted.split_once("(known after apply)") {
        Some((start, _)) => real.starts_with(start),
        None => predicted == real,
    }
}

fn title(header: &str) -> String {
    Vec::from_iter(header.split_whitespace().take(2)).join(" ")
}

/// The notes that one apply leaves for another are no part of a preview.
fn is_note(line: &str) -> bool {
    line.is_empty() || line.starts_with("# {\"terraform_") && !line.contains("formerly")
}

fn sections(file: &str) -> Sections {
    let (mut all, mut current) = (Sections::new(), None);
    for line in file.lines() {
        if line.starts_with(char::is_alphabetic) {
            current = Some(title(line));
        }
        if let Some(title) = current.clone().filter(|_| !is_note(line.trim())) {
            all.entry(title).or_default().push(line.trim().to_owned());
        }
    }
    all
}

/// Applies the hunks in a preview's output. Each must fit the lines that it says it replaces.
fn patched(mut file: Sections, output: &str) -> Result<Sections> {
    for hunk in output.split("\n@@ ").skip(1) {
        let (title, body) = hunk.split_once(" @@\n").context("a hunk has no title")?;
        let body = Vec::from_iter(body.lines().take_while(|line| !line.is_empty()));
        let side = |other: char| {
            let lines = body.iter().filter(|line| !line.starts_with(other));
            let lines = lines.map(|line| line[1..].trim().to_owned());
            Vec::from_iter(lines.filter(|line| !is_note(line)))
        };
        let (old, lines) = (side('+'), file.entry(title.to_owned()).or_default());
        let start = (0..=lines.len()).find(|at| lines[*at..].starts_with(&old));
        let start = start.with_context(|| format!("{old:?} is not in {lines:?}"))?;
        lines.splice(start..start + old.len(), side('-'));
    }
    let renamed = file
        .into_values()
        .filter_map(|lines| Some((title(lines.first()?), lines)));
    Ok(renamed.collect())
}
