//! The description of one kind of object.
//!
//! Whatever sets a kind apart from the others is a property here. Other code asks for the property
//! and never compares names, so that a new kind needs no change outside the catalog.

use std::ops::Range;

use super::api_line::ApiLine;

/// A kind of object, such as a backend. The methods that give its fields are in `load.rs`, because
/// a field can itself refer to a kind.
#[derive(Debug)]
pub struct Kind {
    /// The name of its files under `catalog/`. The Terraform type is `haproxy_<name>`.
    pub name: &'static str,
    /// The first word of its line or section.
    pub keyword: &'static str,
    /// The sentence that the manual shows for it.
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
    /// Other sections take their missing settings from it, so creating one can change them.
    pub is_inherited: bool,
    /// Every API reports it, even if the file has no such section, and a destroy leaves it in
    /// place, because HAProxy needs it whether or not Terraform manages it.
    pub always_exists: bool,
    /// HAProxy sends requests to it, so it is drained before it goes and has a health to wait for.
    pub takes_traffic: bool,
    /// Clients connect through it, so a new one waits for the rules of its section.
    pub accepts_clients: bool,
    /// Only its common fields are attributes. The others are entries of its `options` map.
    pub has_options_map: bool,
    /// It has a `password` field, which is also offered in a write-only form.
    pub has_password: bool,
    /// Its name can be an address or a path, which needs more characters than other names may have.
    pub is_named_by_location: bool,
    /// The API has a PUT for it that works. For ordered lines, that PUT replaces the whole list.
    pub has_put: bool,
    /// The API lines that create it with a PUT to its collection, and not with a POST.
    created_by_put: Option<Range<ApiLine>>,
    /// Its paths under `configuration/`, each from an API line on. See [`Kind::endpoint`].
    endpoints: &'static [(ApiLine, &'static str)],
    /// Ordered lines that are attributes of it.
    pub(super) lists: &'static [(&'static str, &'static Kind)],
    /// The words file for the fields that its own does not have.
    pub(super) shared_words: &'static str,
}

/// How a kind stands in the file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// A named section.
    Section,
    /// The only section of its kind.
    Singleton,
    /// A named line that is read and written as text, since there are many of a simple form.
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
            is_inherited: false,
            always_exists: false,
            takes_traffic: false,
            accepts_clients: false,
            has_options_map: false,
            has_password: false,
            is_named_by_location: false,
            has_put: true,
            created_by_put: None,
            endpoints: &[],
            lists: &[],
            shared_words: name,
        }
    }

    /// Whether this API creates it with a PUT to its collection, and not with a POST.
    pub fn is_created_by_put(&self, api: ApiLine) -> bool {
        self.created_by_put
            .as_ref()
            .is_some_and(|lines| lines.contains(&api))
    }

    /// The path and query of its collection on this API; `None` if that has none.
    ///
    /// `{parent}` stands for the parent's name, `{type}` for its type, and `{parents}` for its
    /// collection.
    pub fn endpoint(&self, api: ApiLine) -> Option<&'static str> {
        self.endpoints
            .iter()
            .rfind(|(since, _)| *since <= api)
            .map(|(_, path)| *path)
            .filter(|path| !path.is_empty())
    }
}

/// No two kinds share a name.
impl PartialEq for Kind {
    fn eq(&self, other: &Kind) -> bool {
        self.name == other.name
    }
}

/// Defines the builder methods that the table of kinds is written with.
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
    created_by_put_on(created_by_put: Option<Range<ApiLine>>);
    inherited() sets is_inherited = true;
    always_existing() sets always_exists = true;
    taking_traffic() sets takes_traffic = true;
    accepting_clients() sets accepts_clients = true;
    with_options_map() sets has_options_map = true;
    with_password() sets has_password = true;
    named_by_location() sets is_named_by_location = true;
    risky() sets can_fail_to_start = true;
    inheriting() sets inherits = true;
    without_put() sets has_put = false;
}
