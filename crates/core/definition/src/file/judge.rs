//! Applies the rules to a request that was read from a file, and adds what ECS would not say.

use std::collections::BTreeSet;

use stowline_model::platform::OsType;
use stowline_query::{Expression, Place, advice, excerpt};
use stowline_wire::ecs::{NetworkMode, RegisterTaskDefinitionRequest, TaskDefinition};

use super::container_list::{self, Need};
use super::placeholder::Unfilled;
use super::source_map::SourceMap;
use super::tree::Span;
use super::{Definition, Finding, Inputs, Purpose, finding, pitfalls};
use crate::constraints::{Constraints, expression_path};
use crate::fields::{Advice, FIELDS, Outcome};
use crate::invalid::Report;
use crate::members::{declares_windows, entries, given, text};
use crate::{Invalid, Normalised, normalise, validate};

struct Judge<'a> {
    definition: &'a TaskDefinition,
    map: &'a SourceMap,
    source: &'a str,
    inputs: &'a Inputs,
    unfilled: &'a Unfilled,
}

pub(super) fn request(
    request: RegisterTaskDefinitionRequest,
    is_list: bool,
    map: &SourceMap,
    source: &str,
    unfilled: Unfilled,
    inputs: &Inputs,
) -> (Definition, Vec<Finding>) {
    let draft = Normalised::draft(request.clone());
    let definition = &draft.definition;
    let judge = Judge { definition, map, source, inputs, unfilled: &unfilled };
    let outcome = normalise(request);
    let (mut findings, needs) =
        judge.broken_rules(outcome.as_ref().err().map_or(&[], Vec::as_slice), is_list);
    let is_sound = !findings.iter().any(Finding::is_error);

    let mut on_the_node = if is_sound { judge.inert_fields() } else { Vec::new() };
    on_the_node.extend(judge.doubts());
    on_the_node.extend(judge.pitfalls());
    let is_refused = on_the_node.iter().any(Finding::is_error);
    findings.extend(on_the_node);

    let constraints = Constraints::of(definition);
    findings.extend(judge.contradiction(&constraints));
    findings.extend(judge.advice(&constraints));
    if !declares_windows(definition) && constraints.exclude(OsType::Linux) {
        findings.extend(judge.linux_only_parameters());
    }
    let has_placeholders = !unfilled.is_empty();
    findings.extend(unfilled.warnings());
    let draft = (is_sound && outcome.is_err()).then_some(draft);
    let normalised = outcome.ok();
    (Definition { normalised, draft, has_placeholders, needs, is_refused, ..Definition::default() }, findings)
}

impl Judge<'_> {
    /// A string is not judged by the placeholder in it.
    fn is_filled(&self, path: &str) -> bool {
        !self.map.scalar(path).is_some_and(|string| self.unfilled.is_in(string))
    }

    /// `explain` asks only where a task would go, which can be told of one that then fails.
    fn refusal(&self, message: impl AsRef<str>) -> Finding {
        if self.inputs.purpose == Purpose::Explain {
            Finding::warning(message)
        } else {
            Finding::error(message)
        }
    }

    /// Also gives what the task around a list must supply.
    fn broken_rules(&self, broken: &[Invalid], is_list: bool) -> (Vec<Finding>, Vec<String>) {
        let needs = container_list::needs(self.definition);
        let (mut findings, mut gaps, mut unmet) = (Vec::new(), Vec::new(), BTreeSet::new());
        for invalid in broken.iter().filter(|invalid| self.is_filled(&invalid.path)) {
            match (needs.get(&invalid.path), self.inputs.purpose) {
                (None, _) => findings.push(self.broken_rule(invalid)),
                (Some(need), _) if !is_list => findings.push(self.broken_rule(invalid).help(need.help())),
                // `run` supplies a role of its own.
                (Some(Need::ExecutionRole), Purpose::Run) => {}
                (Some(need), purpose) => {
                    let message = format!("the task of these containers must supply {}", need.subject());
                    let gap = if purpose == Purpose::Check {
                        Finding::warning(message)
                    } else {
                        Finding::error(message)
                    };
                    gaps.push(gap.at(self.map.value(&invalid.path)).help(need.help()));
                    unmet.insert(need);
                }
            }
        }
        findings.extend(finding::merge(gaps));
        (findings, unmet.into_iter().map(Need::subject).collect())
    }

    fn doubts(&self) -> Vec<Finding> {
        let doubts =
            validate::doubts(self.definition).into_iter().filter(|doubt| self.is_filled(&doubt.path));
        let finding = |Invalid { path, message }| {
            // No value can be found by a malformed ARN, but `run --secret` needs none.
            let stops = path.contains(".secrets[") && self.inputs.purpose != Purpose::Run;
            if stops { self.refusal(message) } else { Finding::warning(message) }.at(self.map.value(&path))
        };
        doubts.map(finding).collect()
    }

    fn pitfalls(&self) -> Vec<Finding> {
        let found =
            pitfalls::find(self.definition).into_iter().filter(|pitfall| self.is_filled(&pitfall.path));
        let finding = |it: pitfalls::Pitfall| {
            let finding = if it.is_fatal { self.refusal(it.message) } else { Finding::warning(it.message) };
            finding.at(self.map.value(&it.path)).help(it.help)
        };
        found.map(finding).collect()
    }

    fn broken_rule(&self, invalid: &Invalid) -> Finding {
        // The API's message draws its own caret. Here the file's line can take it.
        let syntax_error = entries(&self.definition.placement_constraints).find_map(|(index, constraint)| {
            let expression =
                given(&constraint.expression).filter(|_| expression_path(index) == invalid.path)?;
            let error = Expression::parse(expression).err()?;
            let finding = Finding::error(format!("Invalid memberOf expression {error}"));
            Some(finding.at(self.in_expression(index, expression, &error.span)))
        });
        let finding = syntax_error
            .unwrap_or_else(|| Finding::error(&invalid.message).at(self.map.value(&invalid.path)));
        // Deploy actions put the image in, so their files are often saved without one.
        let image_help = entries(&self.definition.container_definitions).find_map(|(index, container)| {
            let is_meant = invalid.path == format!("containerDefinitions[{index}].image");
            is_meant.then(|| format!("give --image {}=IMAGE", excerpt(text(&container.name))))
        });
        let family_help = (invalid.path == "family").then(|| "give --family NAME".to_owned());
        image_help.or(family_help).into_iter().fold(finding, Finding::help)
    }

    /// The place of a part of an expression, or of all of it if escapes or folding changed its text.
    fn in_expression(&self, index: usize, expression: &str, part: &Span) -> Option<Span> {
        let value = self.map.value(&expression_path(index))?;
        let start = self.source.get(value.clone())?.find(expression).map(|offset| value.start + offset);
        Some(start.map_or(value, |start| start + part.start..start + part.end))
    }

    fn contradiction(&self, constraints: &Constraints) -> Option<Finding> {
        let contradiction = constraints.contradiction()?;
        let locate = |place: &Place| match place {
            Place::OsFamily => self.map.value("runtimePlatform.operatingSystemFamily"),
            Place::CpuArchitecture => self.map.value("runtimePlatform.cpuArchitecture"),
            Place::Expression { index, span } => {
                let (index, expression) = constraints.expressions.get(*index)?;
                self.in_expression(*index, expression.source(), span)
            }
        };
        let finding = Finding::error(&contradiction.message).help("this registers, but can never be placed");
        Some(contradiction.places.iter().map(locate).fold(finding, Finding::at))
    }

    fn advice(&self, constraints: &Constraints) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (index, expression) in &constraints.expressions {
            for advice in advice(expression) {
                let place = self.in_expression(*index, expression.source(), &advice.span);
                let finding = Finding::warning(advice.message).at(place);
                findings.push(match advice.suggestion {
                    Some(suggestion) => finding.help(format!("did you mean '{suggestion}'?")),
                    None => finding,
                });
            }
        }
        findings
    }

    fn linux_only_parameters(&self) -> Vec<Finding> {
        let mut found = Vec::new();
        validate::windows::check(&mut Report::task(&mut found), self.definition);
        // A Windows agent turns bridge into its own default network.
        let bridged = self.definition.network_mode == Some(NetworkMode::Bridge);
        found.retain(|invalid| !(bridged && invalid.path == "networkMode"));
        let help = "the placement constraints allow only Windows nodes";
        found.iter().map(|invalid| self.broken_rule(invalid).help(help)).collect()
    }

    /// One finding for each field, however often it is used.
    fn inert_fields(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for field in FIELDS {
            let uses = field.uses(self.definition);
            if uses.is_empty() || (field.name == "environmentFiles" && self.inputs.has_environment_file) {
                continue;
            }
            let subject = format!("{} {}", field.name, field.when);
            let says = |outcome| format!("{} {outcome}: {}", subject.trim_end(), field.reason);
            let finding = match (field.outcome, field.advice) {
                (Outcome::Stopped, _) => self.refusal(says("stops the task before it starts")),
                (Outcome::NeedsSetup, _) if self.inputs.purpose == Purpose::Check => {
                    Finding::warning(says("needs a node that is set up for it"))
                }
                // The node may be set up already, and one that is not says so itself.
                (Outcome::NeedsSetup, _) | (Outcome::NoEffect, Advice::Silent) => continue,
                (Outcome::NoEffect, Advice::Warn(help)) => Finding::warning(says("has no effect")).help(help),
                (Outcome::NoEffect, Advice::Refuse) => {
                    self.refusal(says("cannot be honoured")).help("remove it")
                }
            };
            findings.push(uses.iter().map(|found| self.map.key(&found.path)).fold(finding, Finding::at));
        }
        findings
    }
}
