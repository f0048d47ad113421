//! HAProxy's complaints: which object each is about, and their text without secrets.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::document::Document;
use super::place::Place;
use super::secrets::Secrets;

/// One complaint.
#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    /// HAProxy's words.
    pub text: String,
    /// The object on the first line that it names.
    pub place: Option<Place>,
}

#[allow(clippy::expect_used, reason = "the pattern is a constant")]
static LINE_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^line=(\d+) |[\[(][^\s\[\]()]*(?:/|\.cfg)[^\s\[\]()]*:(\d+)[\])]")
        .expect("a valid pattern")
});

/// Reads the API's report of a failed `haproxy -c` or reload. `checked` is the file that HAProxy was given.
pub fn parse(report: &str, checked: &Document) -> Vec<Alert> {
    let marked = |line: &&str| line.contains("msg=\"") || line.contains("[ALERT]");
    let mut lines: Vec<&str> = report.lines().filter(marked).collect();
    if lines.is_empty() {
        // A reload command's own output, in whatever form.
        lines = report.lines().collect();
    }
    let closing = [
        "rror(s) found in conf",
        "atal errors found in conf",
        "Some protocols failed to start",
        "Failed to load worker",
    ];
    lines.retain(|line| !line.trim().is_empty() && !closing.iter().any(|text| line.contains(text)));

    let places: HashMap<usize, Place> = (1..).zip(checked.places()).collect();
    let secrets = Secrets::of(checked);
    let alert = |line: &str| {
        let number = LINE_NUMBER
            .captures(line)
            .and_then(|found| found.get(1).or(found.get(2))?.as_str().parse().ok());
        let text = line.split_once("msg=\"").map_or(line, |(_, quoted)| {
            quoted.strip_suffix('"').unwrap_or(quoted)
        });
        Alert {
            text: secrets.mask(text.trim()),
            place: number.and_then(|number: usize| places.get(&number).cloned()),
        }
    };
    lines.into_iter().map(alert).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alerts_lead_to_their_objects_and_hide_secrets() {
        let file = Document::parse(
            "backend b\n  stats auth ops:hunter2\n  server s1 h:1\nfrontend f\n  bind :80 name web\n",
        );
        let report = "validation error: exit status 1: err transactionId=6fb1 \n\
            msg=\"[/tx/haproxy.cfg.6fb1c067-1293:3] 'server b/s1' unable to find required server 'nope' for tracking.\"\n\
            line=2 msg=\"cannot use 'ops:hunter2'\"\n\
            msg=\"Proxy 'f': unable to find required default_backend: 'nope' [127.0.0.1:3].\"\n\
            [NOTICE]   (7) : haproxy version is 3.2.0\n\
            [ALERT]    (7) : Binding [/etc/haproxy.cfg:5] for frontend f: cannot bind socket for [0.0.0.0:80].\n\
            msg=\"config Fatal errors found in configuration.\"";
        let alerts = parse(report, &file);
        let names: Vec<_> = alerts
            .iter()
            .map(|alert| alert.place.as_ref().map(Place::name))
            .collect();
        assert_eq!(names, [Some("s1"), Some("b"), None, Some("web")]);
        assert_eq!(alerts[1].text, "cannot use '(sensitive)'");
    }
}
