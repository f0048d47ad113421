//! Finds the backends whose requests a plan may send to another backend.

use std::collections::HashSet;

use crate::config::audience::Route;

/// Each route that goes is compared with each that comes. A resource that changes more than this
/// many counts as changing the routes of all requests, so that a large map stays quick to plan.
const MOST_COMPARED: usize = 100;

/// The routes that some changes take away, and those that they make.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turns {
    lost: HashSet<Route>,
    gained: HashSet<Route>,
}

impl Turns {
    /// Those of one resource, which has the routes `before` and is to have those `after`.
    pub fn between(before: Vec<Route>, after: Vec<Route>) -> Turns {
        let [before, after] = [before, after].map(HashSet::<Route>::from_iter);
        let only_in = |these: &HashSet<Route>, others| {
            let own = Vec::from_iter(these.difference(others));
            let comparable = |route: &&Route| match own.len() > MOST_COMPARED {
                true => Route::open(route.backend.as_deref()),
                false => (*route).clone(),
            };
            own.iter().map(comparable).collect()
        };
        Turns {
            lost: only_in(&before, &after),
            gained: only_in(&after, &before),
        }
    }

    /// Whether a route is made whose backend is not known yet.
    pub fn has_unknown_route(&self) -> bool {
        self.gained.iter().any(|route| route.backend.is_none())
    }

    /// Adds those of one more resource. It gives the backends that lose requests to a new route,
    /// where one of the two routes is that resource's.
    pub(super) fn add(&mut self, more: &Turns) -> Vec<String> {
        let is_turned = |lost: &Route, by: &HashSet<Route>| {
            let takes_over = |new: &Route| {
                new.backend != lost.backend && !new.audience.is_apart_from(&lost.audience)
            };
            by.iter().any(takes_over)
        };
        self.gained.extend(more.gained.iter().cloned());
        let earlier = self.lost.iter().filter(|it| is_turned(it, &more.gained));
        let own = more.lost.iter().filter(|it| is_turned(it, &self.gained));
        let turned = HashSet::<Route>::from_iter(earlier.chain(own).cloned());
        self.lost.extend(more.lost.iter().cloned());
        for route in &turned {
            self.lost.remove(route);
        }
        turned.into_iter().filter_map(|it| it.backend).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(before: &str, after: &str) -> Turns {
        Turns::between(Route::all_in(before.lines()), Route::all_in(after.lines()))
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
            assert_eq!(plan.add(second), ["blue"]);
        }
    }

    #[test]
    fn a_route_that_widens_takes_requests_over() {
        let merge = turns(
            "use_backend a if { path /a }\nuse_backend b if { path /b }",
            "use_backend a if { path /a /b }",
        );
        assert_eq!(Turns::default().add(&merge), ["b"]);
    }
}
