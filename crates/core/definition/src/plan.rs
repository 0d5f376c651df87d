//! Turns a stored definition and a request into what to run and where it may go.

use stowline_model::attribute;
use stowline_model::rules::{Rules, Strategy};
use stowline_model::spec::TaskSpec;
use stowline_wire::ecs::{
    PlacementConstraint, PlacementConstraintType, PlacementStrategy, PlacementStrategyType, TaskDefinition,
    TaskOverride,
};

use crate::members::{given, list, text};
use crate::{Invalid, capabilities, constraints, overrides, spec};

const MAX_STRATEGIES: usize = 5;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    pub spec: TaskSpec,
    pub rules: Rules,
}

/// Plans a launch. Only a fault in the overrides, constraints or strategies is an error, never one in the
/// definition.
pub fn plan(
    definition: &TaskDefinition,
    overrides: Option<&TaskOverride>,
    constraints: &[PlacementConstraint],
    strategies: &[PlacementStrategy],
) -> Result<Plan, Invalid> {
    let overridden = overrides.map(|overrides| overrides::apply(definition, overrides)).transpose()?;
    let definition = overridden.as_ref().unwrap_or(definition);

    let mut rules = constraints::rules(definition);
    if !constraints.is_empty() {
        constraints::check_count(list(&definition.placement_constraints).len() + constraints.len())
            .map_err(|message| Invalid::new("placementConstraints", message))?;
    }
    for (index, constraint) in constraints.iter().enumerate() {
        add_constraint(&mut rules, index, constraint)?;
    }
    if strategies.len() > MAX_STRATEGIES {
        let rule = format!("A task can have at most {MAX_STRATEGIES} placement strategies");
        return Err(Invalid::new("placementStrategy", format!("{rule}, but has {}.", strategies.len())));
    }
    for (index, written) in strategies.iter().enumerate() {
        rules.strategies.push(strategy(index, written)?);
    }

    let spec = spec::task(definition);
    rules.required_attributes = capabilities::required(definition, &spec);
    Ok(Plan { spec, rules })
}

fn add_constraint(rules: &mut Rules, index: usize, constraint: &PlacementConstraint) -> Result<(), Invalid> {
    match constraint.r#type {
        Some(PlacementConstraintType::MemberOf) => {
            constraints::check_member_of(index, &constraint.expression)?;
            rules.member_of.push(text(&constraint.expression).to_owned());
        }
        Some(PlacementConstraintType::DistinctInstance) if given(&constraint.expression).is_some() => {
            let path = constraints::expression_path(index);
            return Err(Invalid::new(path, "distinctInstance expression should not be specified."));
        }
        Some(PlacementConstraintType::DistinctInstance) => rules.distinct_instance = true,
        None => return Err(untyped("placementConstraints", index)),
    }
    Ok(())
}

fn strategy(index: usize, strategy: &PlacementStrategy) -> Result<Strategy, Invalid> {
    use PlacementStrategyType::{Binpack, Random, Spread};
    let kind = strategy.r#type.ok_or_else(|| untyped("placementStrategy", index))?;
    let field = text(&strategy.field);
    let attribute = field.strip_prefix("attribute:").filter(|name| attribute::validate(name, None).is_ok());
    let message = match (kind, field.to_ascii_lowercase().as_str(), attribute) {
        (Random, "", _) => return Ok(Strategy::Random),
        (Binpack, "cpu", _) => return Ok(Strategy::BinpackCpu),
        (Binpack, "memory", _) => return Ok(Strategy::BinpackMemory),
        (Spread, "instanceid" | "host", _) => return Ok(Strategy::SpreadInstances),
        (Spread, _, Some(name)) => return Ok(Strategy::SpreadAttribute(name.to_owned())),
        (Random, ..) => "random field should not be specified.".to_owned(),
        (Binpack, ..) => format!("binpack field '{field}' is invalid. Use cpu or memory."),
        (Spread, ..) => format!("spread field '{field}' is invalid. Use instanceId, host or attribute:NAME."),
    };
    Err(Invalid::new(format!("placementStrategy[{index}].field"), message))
}

fn untyped(list: &str, index: usize) -> Invalid {
    let path = format!("{list}[{index}].type");
    Invalid::new(&path, format!("{path} should not be null or empty."))
}
