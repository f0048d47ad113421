//! One kind of object.

use std::sync::OnceLock;

use super::{ApiLine, Field, load};

/// A kind of object, such as a backend.
#[derive(Debug)]
pub struct Kind {
    /// The name of its files under `catalog/`. The Terraform type is `haproxy_<name>`.
    pub name: &'static str,
    /// The first word of its line or section.
    pub keyword: &'static str,
    /// What it is.
    pub description: &'static str,
    /// How it stands in the file.
    pub layout: Layout,
    /// The field that holds its name.
    pub key: &'static str,
    /// The values of `parent_type`, the default first.
    pub parents: &'static [&'static str],
    /// The attribute that names its parent. Only `parent_name` comes with a `parent_type`.
    pub parent_attribute: &'static str,
    /// A change to it can pass `haproxy -c` and still keep HAProxy from starting.
    pub can_fail_to_start: bool,
    /// It takes its missing settings from a `defaults` section, whether or not it names one.
    pub inherits: bool,
    /// The API has a PUT for it that works (that of a group changes nothing); for ordered lines, one that replaces the whole list.
    pub has_put: bool,
    /// Its paths under `configuration/`, each from an API line on. See [`Kind::endpoint`].
    endpoints: &'static [(ApiLine, &'static str)],
    /// Ordered lines that are attributes of it.
    pub(super) lists: &'static [(&'static str, &'static Kind)],
    /// The words file for the fields that its own does not have.
    pub(super) shared_words: &'static str,
    fields: OnceLock<Vec<Field>>,
}

/// How a kind stands in the file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// A named section.
    Section,
    /// The only section of its kind.
    Singleton,
    /// A named line that is read and written as text, since there are many and their form is simple.
    Line,
    /// A named line that the API reads and renders.
    Child,
    /// One of a list of lines without names.
    Ordered,
}

impl Kind {
    pub(super) const fn new(
        layout: Layout,
        name: &'static str,
        keyword: &'static str,
        description: &'static str,
    ) -> Kind {
        Kind {
            name,
            keyword,
            description,
            layout,
            key: "name",
            parents: &[],
            parent_attribute: "parent_name",
            can_fail_to_start: false,
            inherits: false,
            has_put: true,
            endpoints: &[],
            lists: &[],
            shared_words: name,
            fields: OnceLock::new(),
        }
    }

    /// Every field that is offered. Loaded when first asked for, since most runs use few kinds.
    pub fn fields(&self) -> &[Field] {
        self.fields.get_or_init(|| load::fields(self))
    }

    /// The top-level field with this JSON key.
    pub fn field(&self, key: &str) -> Option<&Field> {
        self.fields().iter().find(|field| field.key == key)
    }

    /// The path and query of its collection on this API; `None` if that has none.
    ///
    /// `{parent}` stands for the parent's name, `{type}` for its type, and `{parents}` for its collection.
    pub fn endpoint(&self, api: ApiLine) -> Option<&'static str> {
        self.endpoints
            .iter()
            .rfind(|(since, _)| *since <= api)
            .map(|(_, path)| *path)
            .filter(|path| !path.is_empty())
    }
}

macro_rules! setters {
    ($($method:ident($($field:ident: $ty:ty)?) $(sets $flag:ident = $value:expr)?;)*) => {
        impl Kind {
            $(pub(super) const fn $method(mut self $(, $field: $ty)?) -> Kind {
                $(self.$field = $field;)?
                $(self.$flag = $value;)?
                self
            })*
        }
    };
}

setters! {
    at(endpoints: &'static [(ApiLine, &'static str)]);
    named_by(key: &'static str);
    inside(parents: &'static [&'static str]);
    parent_in(parent_attribute: &'static str);
    with_lists(lists: &'static [(&'static str, &'static Kind)]);
    with_words(shared_words: &'static str);
    risky() sets can_fail_to_start = true;
    inheriting() sets inherits = true;
    without_put() sets has_put = false;
}
