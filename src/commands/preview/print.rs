//! Lays a preview out as text for a terminal, or as Markdown for a pull request.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};

use crate::provider::preview::{DiffLine, NodePreview, Preview};

/// A list is cut off after this many items, since a large plan has hundreds that are alike.
const MOST_LISTED: usize = 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Markdown,
}

struct Page {
    format: Format,
    text: String,
}

/// The whole output. Text has escape codes for its colours.
pub fn print(preview: &Preview, format: Format) -> String {
    let mut page = Page {
        format,
        text: String::new(),
    };
    // Nodes that are alike share one part, so that one which differs stands out.
    let mut parts: Vec<(Vec<&str>, String)> = Vec::new();
    for node in &preview.nodes {
        let mut body = Page {
            format,
            text: String::new(),
        };
        body.node(node);
        match parts.iter_mut().find(|(_, text)| *text == body.text) {
            Some((names, _)) => names.push(&node.name),
            None => parts.push((vec![&node.name], body.text)),
        }
    }
    for (names, body) in parts {
        page.heading(&format!("HAProxy at {}", names.join(", ")));
        page.text += &body;
    }
    page.list("Notes:", Style::new(), &preview.notes);
    page.text.trim_end().to_owned() + "\n"
}

impl Page {
    fn node(&mut self, node: &NodePreview) {
        let diff = diff_lines(node);
        let has_errors = node.faults.has_errors();
        if diff.is_empty() && !has_errors {
            let summary = match node.unjudged.is_empty() {
                true => "No line of haproxy.cfg changes.",
                false => "What changes in haproxy.cfg is known only after apply.",
            };
            self.paragraph(summary, Style::new());
        }
        self.block("diff", &diff);
        self.list("Stored files:", Style::new(), &node.stored);

        let yellow = AnsiColor::Yellow.on_default();
        let reasons = |is_certain| {
            let reloads = node.reloads.iter().filter(|it| it.is_certain == is_certain);
            Vec::from_iter(reloads.map(|it| it.reason.clone()))
        };
        match (reasons(true), reasons(false)) {
            (certain, _) if !certain.is_empty() => self.list("HAProxy reloads:", yellow, &certain),
            (_, possible) if !possible.is_empty() => {
                self.list("HAProxy may reload:", yellow, &possible)
            }
            _ if has_errors => {}
            _ => self.paragraph("HAProxy does not reload.", Style::new().bold()),
        }
        self.list("Servers that drain:", yellow, &node.drains);
        self.list("Not judged:", yellow, &node.unjudged);

        for fault in &node.faults.0 {
            self.paragraph(
                &format!("Error: {}", fault.summary),
                AnsiColor::Red.on_default().bold(),
            );
            let lines = fault
                .detail
                .lines()
                .map(|line| (format!("  {line}"), Style::new()));
            self.block("text", &Vec::from_iter(lines));
        }
        if !has_errors && !diff.is_empty() {
            let verdict = match node.unjudged.is_empty() {
                true => "HAProxy accepts the new file.",
                false => "Apart from what was not judged, no fault was found.",
            };
            self.paragraph(verdict, AnsiColor::Green.on_default().bold());
        }
    }

    fn heading(&mut self, title: &str) {
        match self.format {
            Format::Text => self.paragraph(title, Style::new().bold().underline()),
            Format::Markdown => self.text += &format!("### {}\n\n", escaped(title)),
        }
    }

    fn paragraph(&mut self, text: &str, style: Style) {
        let _ = match self.format {
            Format::Text => writeln!(self.text, "{style}{text}{style:#}\n"),
            Format::Markdown if style.is_plain() => writeln!(self.text, "{}\n", escaped(text)),
            Format::Markdown => writeln!(self.text, "**{}**\n", escaped(text)),
        };
    }

    fn list(&mut self, title: &str, style: Style, items: &[String]) {
        if items.is_empty() {
            return;
        }
        self.paragraph(title, style.bold());
        if self.format == Format::Text {
            self.text.pop();
        }
        let rest = items
            .len()
            .checked_sub(MOST_LISTED)
            .filter(|count| *count > 0);
        let rest = rest.map(|count| format!("and {count} more"));
        for item in items.iter().take(MOST_LISTED).chain(&rest) {
            let _ = match self.format {
                Format::Text => writeln!(self.text, "  {item}"),
                Format::Markdown => writeln!(self.text, "- {}", escaped(item)),
            };
        }
        self.text.push('\n');
    }

    /// Lines that are shown as they are.
    fn block(&mut self, language: &str, lines: &[(String, Style)]) {
        if lines.is_empty() {
            return;
        }
        if self.format == Format::Text {
            for (line, style) in lines {
                let _ = writeln!(self.text, "{style}{line}{style:#}");
            }
            return self.text.push('\n');
        }
        // No line can close a fence that is longer than any run of backticks in the block.
        let runs = lines
            .iter()
            .flat_map(|(line, _)| line.split(|it| it != '`'));
        let fence = "`".repeat(runs.map(str::len).max().unwrap_or_default().max(2) + 1);
        let body: String = lines.iter().flat_map(|(line, _)| [line, "\n"]).collect();
        let _ = writeln!(self.text, "{fence}{language}\n{body}{fence}\n");
    }
}

fn diff_lines(node: &NodePreview) -> Vec<(String, Style)> {
    let mut lines = Vec::new();
    for hunk in &node.hunks {
        lines.push((
            format!("@@ {} @@", hunk.section),
            AnsiColor::Cyan.on_default(),
        ));
        lines.extend(hunk.lines.iter().map(|line| match line {
            DiffLine::Kept(text) => (format!(" {text}"), Style::new()),
            DiffLine::Removed(text) => (format!("-{text}"), AnsiColor::Red.on_default()),
            DiffLine::Added(text) => (format!("+{text}"), AnsiColor::Green.on_default()),
        }));
    }
    lines
}

/// `text` as Markdown that shows just those characters, on one line.
fn escaped(text: &str) -> String {
    let escape = |it: char| match it {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '~' | '$' | '|' => vec!['\\', it],
        '\n' => vec![' '],
        _ => vec![it],
    };
    text.chars().flat_map(escape).collect()
}
