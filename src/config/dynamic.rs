//! Works out the backends that one `use_backend` may lead to.
//!
//! A name such as `be_%[...]` stands for one way for each value that it may get: from a map, from
//! the map's default, or from a rule that sets its variable.

use std::collections::{BTreeMap, HashMap};

use super::audience::{self, Acls, Audience, Setter};
use super::document::Document;
use super::uses;
use super::way::{Stored, Way};

/// How many variables and converters a name may pass through. The limit ends a variable that is set
/// from itself.
const MOST_STEPS: usize = 7;

/// How many names are put together from the values of several expressions.
const MOST_COMBINATIONS: usize = 10_000;

/// The lines of one section that decide where requests go.
pub struct Reader<'a> {
    file: &'a Document,
    stored: &'a Stored<'a>,
    acls: Acls<'a>,
    /// The rules that set each variable, with the one that has the last word first.
    setters: BTreeMap<&'a str, Vec<Setter<'a, 'a>>>,
}

/// A value that an expression may have, with the requests that give it. `None` is any value.
type Outcome = (Option<String>, Audience);

/// All such values, rank by rank.
type Outcomes = Vec<Vec<Outcome>>;

fn constant(value: &str) -> Vec<Outcome> {
    vec![(Some(value.to_owned()), Audience::default())]
}

fn any(expression: &str) -> Outcomes {
    vec![vec![(None, Audience::of_unknown(expression))]]
}

fn bare(word: &str) -> &str {
    word.trim_matches(['"', '\''])
}

/// An expression without its last converter, and that converter.
fn split_last_converter(expression: &str) -> Option<(&str, &str)> {
    let last_call = expression.strip_suffix(')').and_then(|it| it.rfind('('));
    let comma = expression
        .get(..last_call.unwrap_or(expression.len()))?
        .rfind(',')?;
    Some((expression.get(..comma)?, expression.get(comma + 1..)?))
}

/// The arguments of a call of `function`: the first one, and perhaps a default value.
fn arguments<'a>(call: &'a str, function: &str) -> Option<(&'a str, Option<&'a str>)> {
    let all = call
        .strip_prefix(function)?
        .strip_prefix('(')?
        .strip_suffix(')')?;
    Some(
        all.split_once(',')
            .map_or((all, None), |(first, default)| (first, Some(default))),
    )
}

impl<'a> Reader<'a> {
    /// The reader of these lines, each of which is given as its words.
    pub fn new(file: &'a Document, stored: &'a Stored<'a>, lines: &'a [Vec<&'a str>]) -> Self {
        let mut setters: BTreeMap<&str, Vec<Setter>> = BTreeMap::new();
        for setter in lines.iter().rev().filter_map(|it| Setter::in_words(it)) {
            setters.entry(setter.variable).or_default().push(setter);
        }
        Reader {
            file,
            stored,
            acls: Acls::in_lines(lines),
            setters,
        }
    }

    /// The ways of a `use_backend` with this name and condition, rank by rank.
    pub fn ways(&self, name: &str, condition: &[&str]) -> Vec<Vec<Way>> {
        let (name, audience) = (bare(name), self.acls.audience(condition));
        let Some((prefix, _, suffix)) = uses::parts_of_format(name) else {
            let health_tests = [format!("nbsrv({name})"), format!("srv_is_up({name}/")];
            return vec![vec![Way {
                backend: name.to_owned(),
                is_guess: health_tests.iter().any(|it| audience.mentions(it)),
                audience: self.with_inputs(audience),
            }]];
        };
        let way = |backend: String, test: &Audience, is_guess| Way {
            backend,
            audience: audience.and(test),
            is_guess,
        };
        let fits = |it: &&str| it.starts_with(prefix) && it.ends_with(suffix);
        let ways_of = |(value, test): Outcome| match value {
            Some(backend) => vec![way(backend, &test, false)],
            None => {
                let backends = self.file.names("backend").filter(fits);
                Vec::from_iter(backends.map(|it| way(it.to_owned(), &test, true)))
            }
        };
        let ranks = self.of_format(name, MOST_STEPS).into_iter();
        ranks
            .map(|it| it.into_iter().flat_map(ways_of).collect())
            .collect()
    }

    /// Whether a name with an expression may come out as that of this backend, which need not exist.
    pub fn may_give(&self, name: &str, backend: &str) -> bool {
        let outcomes = self.of_format(bare(name), MOST_STEPS).concat();
        outcomes
            .iter()
            .any(|(it, _)| it.as_ref().is_none_or(|it| it == backend))
    }

    /// The same requests, told apart by what the files hold that their tests read.
    fn with_surplus(&self, audience: Audience) -> Audience {
        let surplus = self.stored.surplus.iter();
        surplus.fold(audience, |it, (file, more)| it.with_more_in(file, more))
    }

    /// The same, and also by the rules that set the variables which they read.
    fn with_inputs(&self, mut audience: Audience) -> Audience {
        for (variable, setters) in &self.setters {
            let argument = format!("({variable})");
            if audience.mentions(&argument) {
                let inputs = setters.iter().map(|it| {
                    let value = Audience::of_unknown(it.value);
                    self.with_surplus(self.acls.audience(it.condition).and(&value))
                });
                audience =
                    audience.with_more_in(&argument, &format!("{:?}", Vec::from_iter(inputs)));
            }
        }
        self.with_surplus(audience)
    }

    /// The texts that a format such as `be_%[...]` may give.
    fn of_format(&self, format: &str, steps: usize) -> Outcomes {
        let parts = format
            .split_once("%[")
            .and_then(|(text, rest)| Some((text, rest.split_once(']')?)));
        let Some((text, (expression, rest))) = parts.filter(|_| steps > 0) else {
            return if format.contains('%') {
                any(format)
            } else {
                vec![constant(format)]
            };
        };
        let ranks = self.of_expression(expression, steps - 1);
        let ends = self.of_format(rest, steps - 1).concat();
        if ends.len() > 1 && ranks.iter().flatten().count() * ends.len() > MOST_COMBINATIONS {
            return any(format);
        }
        let join = |(value, test): &Outcome, (end, its_test): &Outcome| {
            let name = value.as_ref().zip(end.as_ref());
            (
                name.map(|(value, end)| format!("{text}{value}{end}")),
                test.and(its_test),
            )
        };
        let of_rank = |starts: &Vec<Outcome>| {
            let pairs = starts
                .iter()
                .flat_map(|start| ends.iter().map(move |end| (start, end)));
            pairs.map(|(start, end)| join(start, end)).collect()
        };
        ranks.iter().map(of_rank).collect()
    }

    fn of_expression(&self, expression: &str, steps: usize) -> Outcomes {
        let Some(steps) = steps.checked_sub(1) else {
            return any(expression);
        };
        match split_last_converter(expression) {
            Some((input, "lower")) => {
                let mut ranks = self.of_expression(input, steps);
                let values = ranks.iter_mut().flatten().flat_map(|(value, _)| value);
                values.for_each(|it| it.make_ascii_lowercase());
                ranks
            }
            Some((input, converter)) => self
                .of_lookup(input, converter, steps)
                .unwrap_or_else(|| any(expression)),
            None => match (
                arguments(expression, "var"),
                audience::constant_of("set-var", expression),
            ) {
                (Some((variable, default)), _) => self.of_variable(variable, default, steps),
                (_, Some(value)) => vec![constant(value)],
                _ => any(expression),
            },
        }
    }

    fn of_variable(&self, variable: &str, default: Option<&str>, steps: usize) -> Outcomes {
        let mut ranks = Vec::new();
        for setter in self.setters.get(variable).into_iter().flatten() {
            let audience = self.with_surplus(self.acls.audience(setter.condition));
            let mut own = match setter.action {
                "set-var-fmt" => self.of_format(bare(setter.value), steps),
                _ => self.of_expression(bare(setter.value), steps),
            };
            for (_, test) in own.iter_mut().flatten() {
                *test = audience.and(test);
            }
            ranks.extend(own);
        }
        ranks.extend(default.map(constant));
        ranks
    }

    /// What a `map` converter makes of `input`. It is `None` for any other converter.
    fn of_lookup(&self, input: &str, converter: &str, steps: usize) -> Option<Outcomes> {
        let function = converter
            .split('(')
            .next()
            .filter(|it| it.starts_with("map"))?;
        let (path, default) = arguments(converter, function)?;
        // The name of the file is left out, so that a renamed map gives the same ways.
        let lookup = format!("{input},{function}");
        let Some(entries) = self.stored.maps.get(uses::file_name(path)) else {
            return Some(Vec::from_iter(
                any(&lookup).into_iter().chain(default.map(constant)),
            ));
        };
        let mut ranks = self.of_expression(input, steps);
        let are_keys_known =
            !ranks.is_empty() && ranks.iter().flatten().all(|(key, _)| key.is_some());
        if are_keys_known && matches!(function, "map" | "map_str") {
            let values: HashMap<&str, &str> = entries.iter().rev().copied().collect();
            let look_up = |(key, _): &mut Outcome| {
                let found = key.as_deref().and_then(|it| values.get(it).copied());
                *key = found.or(default).map(str::to_owned);
                key.is_some()
            };
            ranks.iter_mut().for_each(|it| it.retain_mut(look_up));
        } else {
            let of_entry = |(key, value): &(&str, &str)| {
                (Some((*value).to_owned()), Audience::of_key(&lookup, key))
            };
            ranks = vec![entries.iter().map(of_entry).collect()];
        }
        ranks.extend(default.map(constant));
        Some(ranks)
    }
}
