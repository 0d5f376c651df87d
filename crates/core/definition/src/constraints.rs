//! Placement constraints: their syntax, and whether any node could meet them.

use stowline_model::platform::OsType;
use stowline_model::rules::Rules;
use stowline_query::{Contradiction, Expression, contradiction};
use stowline_wire::ecs::TaskDefinition;

use crate::Invalid;
use crate::members::{given, list, os_family, text};

const MAX_CONSTRAINTS: usize = 10;

/// Returns the placement rules that the definition itself sets, apart from capabilities.
pub(crate) fn rules(definition: &TaskDefinition) -> Rules {
    let architecture = definition.runtime_platform.as_ref().and_then(|platform| platform.cpu_architecture);
    Rules {
        os_family: os_family(definition).map(|family| family.as_str().to_owned()),
        cpu_architecture: architecture.map(|architecture| architecture.as_str().to_ascii_lowercase()),
        member_of: list(&definition.placement_constraints)
            .iter()
            .map(|constraint| text(&constraint.expression).to_owned())
            .collect(),
        ..Rules::default()
    }
}

pub(crate) fn check_count(count: usize) -> Result<(), String> {
    if count > MAX_CONSTRAINTS {
        let rule = format!("A task can have at most {MAX_CONSTRAINTS} placement constraints");
        return Err(format!("{rule}, counting its definition's, but has {count}."));
    }
    Ok(())
}

pub(crate) fn expression_path(index: usize) -> String {
    format!("placementConstraints[{index}].expression")
}

pub(crate) fn check_member_of(index: usize, expression: &Option<String>) -> Result<(), Invalid> {
    let path = expression_path(index);
    let message = match given(expression).map(|source| (source, Expression::parse(source))) {
        Some((_, Ok(_))) => return Ok(()),
        Some((source, Err(error))) => {
            format!("Invalid memberOf expression in {path}:\n{}", error.render(source))
        }
        None => format!("{path} should not be null or empty."),
    };
    Err(Invalid::new(path, message))
}

/// A definition's platform and those of its expressions that parse.
pub(crate) struct Constraints {
    rules: Rules,
    /// The parsed expressions, each with its index in `placementConstraints`.
    pub(crate) expressions: Vec<(usize, Expression)>,
}

impl Constraints {
    pub(crate) fn of(definition: &TaskDefinition) -> Self {
        let rules = rules(definition);
        let sources = rules.member_of.iter().take(MAX_CONSTRAINTS).enumerate();
        let expressions =
            sources.filter_map(|(index, source)| Some((index, Expression::parse(source).ok()?))).collect();
        Self { rules, expressions }
    }

    /// Finds constraints that no node can meet together. The indexes in the result refer to `expressions`.
    pub(crate) fn contradiction(&self) -> Option<Contradiction> {
        self.contradiction_with(None)
    }

    /// Whether some node could meet the constraints, but certainly no node of this system.
    pub(crate) fn exclude(&self, system: OsType) -> bool {
        let assumption = Expression::parse(&format!("attribute:ecs.os-type == {}", system.as_str())).ok();
        self.contradiction_with(assumption.as_ref()).is_some() && self.contradiction().is_none()
    }

    fn contradiction_with(&self, assumption: Option<&Expression>) -> Option<Contradiction> {
        let expressions: Vec<_> =
            self.expressions.iter().map(|(_, parsed)| parsed).chain(assumption).collect();
        contradiction(self.rules.os_family.as_deref(), self.rules.cpu_architecture.as_deref(), &expressions)
    }
}

/// Says why no node could ever run the definition, quoting the constraints that clash. Returns `None` if that
/// is not certain.
pub fn unsatisfiable(definition: &TaskDefinition) -> Option<String> {
    Constraints::of(definition).contradiction().map(|contradiction| contradiction.message)
}
