//! The order that references and `depends_on` give the blocks of a configuration.
//!
//! The JSON of a plan lacks local values, so a reference that passes through one is not seen.

use std::collections::{HashMap, HashSet};

/// What each block, variable, output and module waits for, by its full address. The address of a
/// module stands for its end, and the same with a dot after it for its start.
#[derive(Default)]
pub struct Dependencies(HashMap<String, Vec<String>>);

impl Dependencies {
    /// Adds a resource or a data source. `scope` is its module's address and a dot, or else empty.
    pub fn add_block(&mut self, scope: &str, address: &str, references: &[String]) {
        self.add_member(scope, format!("{scope}{address}"), references);
    }

    pub fn add_output(&mut self, scope: &str, name: &str, references: &[String]) {
        self.add_member(scope, format!("{scope}{name}"), references);
    }

    /// Adds a module whose own scope is `inner`.
    pub fn add_call(&mut self, scope: &str, inner: &str, references: &[String]) {
        self.add(scope, inner.to_owned(), references);
        self.add_member(scope, inner.trim_end_matches('.').to_owned(), &[]);
    }

    /// Adds the value that a module's variable is given in `scope`.
    pub fn add_variable(&mut self, scope: &str, inner: &str, name: &str, references: &[String]) {
        self.add(scope, format!("{inner}var.{name}"), references);
    }

    fn add_member(&mut self, scope: &str, address: String, references: &[String]) {
        if let Some(module) = scope.strip_suffix('.') {
            let members = self.0.entry(module.to_owned()).or_default();
            members.push(address.clone());
        }
        self.add(scope, address, references);
    }

    fn add(&mut self, scope: &str, address: String, references: &[String]) {
        // A reference to a module's output is listed along with the module, which it does not need.
        let is_implied = |reference: &&String| {
            let is_module = reference.starts_with("module.") && reference.split('.').count() == 2;
            let start = format!("{reference}.");
            is_module && references.iter().any(|it| it.starts_with(&start))
        };
        let own = references.iter().filter(|it| !is_implied(it));
        let awaited = self.0.entry(address).or_default();
        awaited.extend(own.map(|reference| format!("{scope}{reference}")));
        awaited.extend((!scope.is_empty()).then(|| scope.to_owned()));
    }

    /// For each of `blocks`, how many of them Terraform applies one after the other before it.
    pub fn turns<'a>(&'a self, blocks: &HashSet<&'a str>) -> HashMap<&'a str, usize> {
        let mut turns = HashMap::new();
        for block in blocks {
            self.turn(block, blocks, &mut turns);
        }
        turns
    }

    fn turn<'a>(
        &'a self,
        address: &'a str,
        counted: &HashSet<&'a str>,
        turns: &mut HashMap<&'a str, usize>,
    ) -> usize {
        if let Some(turn) = turns.get(address) {
            return *turn;
        }
        // This entry ends a walk that comes back here.
        turns.insert(address, 0);
        let mut turn = 0;
        for awaited in self.0.get(address).into_iter().flatten() {
            let own_turn = usize::from(counted.contains(awaited.as_str()));
            turn = turn.max(self.turn(awaited, counted, turns) + own_turn);
        }
        turns.insert(address, turn);
        turn
    }
}
