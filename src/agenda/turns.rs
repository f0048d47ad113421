//! Finds the backends whose requests a plan may send to another backend.

use std::collections::{BTreeSet, HashSet};

use super::item::Effect;
use crate::config::audience::{Route, Target};

/// Each route that goes is compared with each that comes. Where a resource changes more than this
/// many, their conditions count as not understood, so that a large map stays quick to plan.
const MOST_COMPARED: usize = 100;

/// The routes that some changes take away, and those that they make. A route whose condition
/// changes is among both.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turns {
    lost: HashSet<Route>,
    gained: HashSet<Route>,
    /// The backends to which a resource had no route before.
    opened: HashSet<Target>,
    /// The backends to which a resource has no route afterwards.
    closed: HashSet<Target>,
}

impl Turns {
    /// Those of one resource, which has the routes `before` and is to have those `after`.
    pub fn between(before: Vec<Route>, after: Vec<Route>) -> Turns {
        let [before, after] = [before, after].map(HashSet::<Route>::from_iter);
        let only_in = |these: &HashSet<Route>, others| {
            let own = Vec::from_iter(these.difference(others));
            let comparable = |route: &&Route| match own.len() > MOST_COMPARED {
                true => route.blurred(),
                false => (*route).clone(),
            };
            own.iter().map(comparable).collect()
        };
        let [old, new] = [&before, &after]
            .map(|all| HashSet::<Target>::from_iter(all.iter().map(|it| it.target.clone())));
        Turns {
            lost: only_in(&before, &after),
            gained: only_in(&after, &before),
            opened: &new - &old,
            closed: &old - &new,
        }
    }

    /// Adds a route that the resource's values do not show by themselves.
    pub fn gain(&mut self, route: Route) {
        self.gained.insert(route);
    }

    /// Whether any route is made, or gets another condition.
    pub fn gains_any(&self) -> bool {
        !self.gained.is_empty()
    }

    /// The targets of the routes that go, or get another condition.
    pub fn losses(&self) -> impl Iterator<Item = &Target> {
        self.lost.iter().map(|it| &it.target)
    }

    /// Whether a route is made whose backend is not known yet.
    pub fn has_unknown_route(&self) -> bool {
        self.opened.contains(&Target::Unknown)
    }

    /// The backends of the routes that are made.
    pub fn destinations(&self) -> BTreeSet<&str> {
        self.gained
            .iter()
            .filter_map(|it| it.target.name())
            .collect()
    }

    /// Whether this is the first route of its resource to the backend.
    pub fn opens(&self, backend: &str) -> bool {
        self.opened.contains(&Target::Backend(backend.to_owned()))
    }

    /// The backends that lose their last route of this resource.
    pub fn closed(&self) -> impl Iterator<Item = &str> {
        self.closed.iter().filter_map(Target::name)
    }

    /// The backends that lose a route for which the same resource makes none with its condition.
    pub fn left_to_others(&self) -> impl Iterator<Item = &str> {
        let is_kept = |old: &Route| self.gained.iter().any(|new| new.audience == old.audience);
        let left = self.lost.iter().filter(move |old| !is_kept(old));
        left.filter_map(|it| it.target.name())
    }

    /// Adds those of one more resource, and gives what follows for the backends at both ends.
    pub(super) fn add(&mut self, more: &Turns) -> HashSet<Effect> {
        self.gained.extend(more.gained.iter().cloned());
        self.opened.extend(more.opened.iter().cloned());
        let (mut origins, mut destinations) = (HashSet::new(), HashSet::new());
        for (all_lost, all_gained) in [(&self.lost, &more.gained), (&more.lost, &self.gained)] {
            let pairs = all_lost
                .iter()
                .flat_map(|old| all_gained.iter().map(move |new| (old, new)));
            for (old, new) in pairs {
                if old.target == new.target || old.audience.is_apart_from(&new.audience) {
                    continue;
                }
                origins.extend(old.target.name());
                // Conditions that are only reworded must not demand health of their backends.
                if old.audience.is_comparable(&new.audience) || self.opened.contains(&new.target) {
                    destinations.extend(new.target.name().filter(|_| old.target.name().is_some()));
                }
            }
        }
        let origins = origins.into_iter().map(Effect::turned_from);
        let effects = origins.chain(destinations.into_iter().map(Effect::turned_to));
        let effects = effects.collect();
        self.lost.extend(more.lost.iter().cloned());
        effects
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(before: &str, after: &str) -> Turns {
        Turns::between(Route::all_in(before.lines()), Route::all_in(after.lines()))
    }

    fn turn(from: &str, to: &str) -> HashSet<Effect> {
        [Effect::turned_from(from), Effect::turned_to(to)].into()
    }

    #[test]
    fn a_turn_is_found_whichever_resource_is_planned_first() {
        let lost = turns(
            "use_backend blue if { path /a }\nuse_backend blog if { path /b }",
            "",
        );
        let gained = turns("", "use_backend green if { path /a }");
        for (first, second) in [(&lost, &gained), (&gained, &lost)] {
            let mut plan = Turns::default();
            assert!(plan.add(first).is_empty());
            assert_eq!(plan.add(second), turn("blue", "green"));
        }
    }

    #[test]
    fn a_merge_and_a_split_are_turns() {
        let apart = "use_backend a if { path /a }\nuse_backend b if { path /b }";
        let together = "use_backend a if { path /a /b }";
        assert_eq!(
            Turns::default().add(&turns(apart, together)),
            turn("b", "a")
        );
        assert_eq!(
            Turns::default().add(&turns(together, apart)),
            turn("a", "b")
        );
    }

    #[test]
    fn reworded_conditions_demand_no_health() {
        let renamed_acls = turns(
            "use_backend a if one\nuse_backend b if two",
            "use_backend a if first\nuse_backend b if second",
        );
        let origins = ["a", "b"].map(Effect::turned_from);
        assert_eq!(Turns::default().add(&renamed_acls), origins.into());
    }
}
