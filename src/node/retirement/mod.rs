//! Keeps an object that is still in use in place of removing it, and removes it after its last use.
//!
//! Terraform destroys a thing before it updates whatever names it. Refusing that destroy would make
//! the plan impossible to apply.

mod early_routes;
mod item;
mod retirer;
mod sweep;

pub use item::Item;
pub use retirer::Retirer;
