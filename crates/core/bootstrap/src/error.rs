//! Why a plan cannot be made or rendered.

use stowline_model::attribute::InvalidAttribute;

use crate::Platform;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{name:?} is not a {what}; use one of {}", known.join(", "))]
    Unknown { what: &'static str, name: String, known: &'static [&'static str] },
    #[error("{what} {value:?} {problem}")]
    Value { what: &'static str, value: String, problem: &'static str },
    #[error("the token must be one line of text, as `stowline token create` prints it")]
    Token,
    #[error("the CA is not a certificate in PEM form")]
    Authority,
    #[error(transparent)]
    Attribute(#[from] InvalidAttribute),
    #[error("line {line} of the {language} commands: {problem}")]
    Commands { language: &'static str, line: usize, problem: String },
    #[error("{option} cannot be honoured: {reason}")]
    CannotHonour { option: &'static str, reason: String },
    #[error("{}", platform.excess(*bytes))]
    TooLarge { platform: Platform, bytes: usize },
}

impl Error {
    pub(crate) fn value(what: &'static str, value: &str, problem: &'static str) -> Self {
        Self::Value { what, value: value.to_owned(), problem }
    }
}
