//! The functions that a configuration calls as `provider::<name>::<function>`. A CLI that has none
//! never calls this part.

use super::proto;
use super::schema::Type;
use super::value::Value;

/// A function. Terraform may call it before the provider is configured, and fails an apply in which
/// it gives another result than in the plan. So it sees nothing but its arguments.
pub struct Function {
    /// What follows the provider's name in a call.
    pub name: &'static str,
    /// What it does, in one sentence.
    pub summary: &'static str,
    /// What it takes. Terraform refuses a null argument, and makes no call with an unknown one.
    pub parameters: Vec<Parameter>,
    /// The type of its result, which is not `Nested`.
    pub returns: Type,
    /// Works out the result, from one argument for each parameter.
    pub call: fn(&[Value]) -> Result<Value, BadArgument>,
}

/// One parameter of a function.
pub struct Parameter {
    /// The name that Terraform's errors call it by.
    pub name: &'static str,
    /// Its type, which is not `Nested`.
    pub ty: Type,
    /// Its description, in Markdown.
    pub description: &'static str,
}

/// Why a function has no result.
#[derive(Debug, PartialEq)]
pub struct BadArgument {
    /// Which argument is at fault, counted from 0.
    pub position: u8,
    /// The cause and the next step.
    pub problem: String,
}

impl From<&Function> for proto::Function {
    fn from(function: &Function) -> Self {
        let parameter = |parameter: &Parameter| proto::function::Parameter {
            name: parameter.name.to_owned(),
            type_json: parameter.ty.to_wire(),
            description: parameter.description.to_owned(),
            markdown: true,
        };
        proto::Function {
            parameters: function.parameters.iter().map(parameter).collect(),
            returns: Some(proto::function::Return {
                type_json: function.returns.to_wire(),
            }),
            summary: function.summary.to_owned(),
            description: function.summary.to_owned(),
            markdown: true,
        }
    }
}

impl From<BadArgument> for proto::call_response::Error {
    fn from(error: BadArgument) -> Self {
        proto::call_response::Error {
            // Terraform ends the message with a full stop of its own.
            text: error.problem.trim_end_matches('.').to_owned(),
            argument: Some(error.position.into()),
        }
    }
}
