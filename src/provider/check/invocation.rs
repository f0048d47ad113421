//! What the user has asked the CLI to do, as its command line says.
//!
//! The plugin protocol does not tell a plan from the refresh that opens a destroy, or from the
//! second plan that an apply makes of each change. Where the command line cannot be read, every
//! plan counts as an ordinary one.

use std::path::Path;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

/// How many calls the CLI makes at once, unless it is told otherwise.
const DEFAULT_PARALLELISM: usize = 10;

/// The options that take the next word as their value if they have no `=`.
const OPTIONS_WITH_VALUE: [&str; 10] = [
    "backup",
    "exclude",
    "lock-timeout",
    "parallelism",
    "replace",
    "state",
    "state-out",
    "target",
    "var",
    "var-file",
];

#[derive(Debug, PartialEq)]
pub struct Invocation {
    /// Everything is to be destroyed.
    pub destroys: bool,
    /// Only the state is to be brought up to date.
    pub only_refreshes: bool,
    /// The command leaves no resource out. This is `None` for a command line that is no CLI's.
    pub plans_everything: Option<bool>,
    /// The plan was made by an earlier command, and saved.
    pub applies_saved_plan: bool,
    /// A name for this one run of the CLI, if it first plans and then applies.
    pub apply_id: Option<String>,
    pub parallelism: usize,
}

impl Invocation {
    /// Reads the command line of the process that has started this one.
    pub fn of_parent() -> Invocation {
        let (arguments, id) = parent().unwrap_or_default();
        Invocation::parse(&arguments, id, |name| std::env::var(name).ok())
    }

    fn parse(
        arguments: &[String],
        id: String,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Invocation {
        let mut words = arguments.iter().skip(1).map(String::as_str);
        let command = words
            .find(|word| !word.starts_with('-'))
            .unwrap_or_default();
        let added = ["TF_CLI_ARGS".to_owned(), format!("TF_CLI_ARGS_{command}")];
        let added = added
            .map(|name| variable(&name).unwrap_or_default())
            .join(" ");
        // The CLI splits these variables as a shell would, so a word may be quoted.
        let added = added.split_whitespace();
        let mut words = added.map(|it| it.trim_matches(['"', '\''])).chain(words);
        let mut invocation = Invocation {
            destroys: command == "destroy",
            only_refreshes: command == "refresh",
            plans_everything: matches!(command, "plan" | "apply" | "destroy").then_some(true),
            applies_saved_plan: false,
            apply_id: (command == "apply").then_some(id),
            parallelism: DEFAULT_PARALLELISM,
        };
        while let Some(word) = words.next() {
            let option = word.trim_start_matches('-');
            let (name, value) = match option.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None if OPTIONS_WITH_VALUE.contains(&option) => (option, words.next()),
                None => (option, None),
            };
            match name {
                _ if !word.starts_with('-') => {
                    invocation.applies_saved_plan |= command == "apply" && Path::new(word).is_file()
                }
                "destroy" => invocation.destroys = value.is_none_or(|it| it != "false"),
                "refresh-only" => invocation.only_refreshes = value.is_none_or(|it| it != "false"),
                "target" | "target-file" | "exclude" | "exclude-file" => {
                    invocation.plans_everything = Some(false)
                }
                "parallelism" => {
                    let count = value.and_then(|it| it.parse().ok());
                    invocation.parallelism = count.unwrap_or(DEFAULT_PARALLELISM);
                }
                _ => {}
            }
        }
        invocation
    }
}

/// The parent's arguments, and a name that no other process has.
fn parent() -> Option<(Vec<String>, String)> {
    let mut system = System::new().ok()?;
    let mut look_up = |pid: Pid| {
        let wanted = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cmd(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        let process = system.process(pid)?;
        let arguments = process
            .cmd()
            .iter()
            .map(|it| it.to_string_lossy().into_owned());
        let id = format!("{pid} {}", process.start_time());
        Some((process.parent(), arguments.collect(), id))
    };
    let (parent, ..) = look_up(sysinfo::get_current_pid().ok()?)?;
    let (_, arguments, id) = look_up(parent?)?;
    Some((arguments, id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destroy_and_a_saved_plan_are_told_from_their_look_alikes() {
        let cases = [
            ("tf plan", "", (false, false, 10)),
            (
                "tf -chdir=destroy plan -var destroy -parallelism 3",
                "",
                (false, false, 3),
            ),
            ("tf destroy -parallelism=1", "", (true, false, 1)),
            ("tf apply --destroy", "", (true, false, 10)),
            ("tf plan -destroy=false", "", (false, false, 10)),
            ("tf plan", "-destroy", (true, false, 10)),
            ("tf plan", "\"-destroy\"", (true, false, 10)),
            ("tf apply -var-file Cargo.toml", "", (false, false, 10)),
            ("tf apply -input=false Cargo.toml", "", (false, true, 10)),
            ("", "", (false, false, 10)),
        ];
        for (line, added, expected) in cases {
            let arguments = Vec::from_iter(line.split_whitespace().map(str::to_owned));
            let variable = |name: &str| (name == "TF_CLI_ARGS_plan").then(|| added.to_owned());
            let it = Invocation::parse(&arguments, String::new(), variable);
            assert_eq!(
                (it.destroys, it.applies_saved_plan, it.parallelism),
                expected,
                "{line}"
            );
        }
    }
}
