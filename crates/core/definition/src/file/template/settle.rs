//! Decides what becomes of a value that could not be worked out, by the member that it is in.

use stowline_query::excerpt;

use super::STAND_IN_ACCOUNT;
use crate::file::Finding;
use crate::file::tree::{Node, Span, Value};

/// A task runs alike whatever these hold, so a stand-in for one is worth no warning.
const INERT: [&str; 3] = ["taskRoleArn", "executionRoleArn", "awslogs-region"];

/// Why a value of a template is not known.
#[derive(Debug, Clone)]
pub(in crate::file) struct Gap {
    /// What `--param` would call it. `None` when the template itself is at fault.
    name: Option<String>,
    pub(super) problem: String,
    pub(super) help: Option<String>,
    place: Span,
}

impl Gap {
    pub(super) fn unknown(name: &str, problem: String, place: &Span) -> Box<Self> {
        let name = excerpt(name);
        let help = Some(format!("give it with --param {name}=VALUE"));
        Box::new(Self { name: Some(name), problem, help, place: place.clone() })
    }

    pub(super) fn fault(problem: impl Into<String>, place: &Span) -> Box<Self> {
        Box::new(Self { name: None, problem: problem.into(), help: None, place: place.clone() })
    }

    pub(super) fn warning(&self, stand_in: &str) -> Finding {
        self.finish(Finding::warning(format!("{}, so '{}' stands in", self.problem, excerpt(stand_in))))
    }

    fn finish(&self, finding: Finding) -> Finding {
        self.help.iter().fold(finding.at(self.place.clone()), Finding::help)
    }

    /// For members that have no effect here, or whose value is given when the task is run.
    fn stand_in(&self, path: &[&str]) -> Option<String> {
        let name = self.name.as_ref()?.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        let within = |member: &str| path.iter().any(|key| key.eq_ignore_ascii_case(member));
        let is = |member: &str| path.last().is_some_and(|key| key.eq_ignore_ascii_case(member));
        if is("taskRoleArn") || is("executionRoleArn") {
            Some(format!("arn:aws:iam::{STAND_IN_ACCOUNT}:role/{name}"))
        } else {
            let named = ["awslogs-group", "awslogs-region", "awslogs-stream-prefix", "valueFrom"];
            let given_later = ["credentialsParameter", "fileSystemId", "accessPointId"];
            let inert = ["tags", "proxyConfiguration", "environmentFiles"];
            let is_inert = inert.into_iter().any(within) && (is("value") || within("options"));
            (named.into_iter().chain(given_later).any(is) || is_inert).then_some(name)
        }
    }
}

/// Puts stand-ins where they do no harm. Gives a warning for each that matters, and an error for each other gap.
pub(in crate::file) fn settle(request: &mut Node) -> Vec<Finding> {
    let mut findings = Vec::new();
    visit(request, &mut Vec::new(), &mut findings);
    findings
}

fn visit<'a>(node: &'a mut Node, path: &mut Vec<&'a str>, findings: &mut Vec<Finding>) {
    if let Value::Unresolved(gap) = &node.value {
        let stand_in = gap.stand_in(path);
        let mut finding = match &stand_in {
            Some(stand_in) => gap.warning(stand_in),
            None => gap.finish(Finding::error(&gap.problem)),
        };
        if path.last().is_some_and(|key| key.eq_ignore_ascii_case("image"))
            && let Some(help) = &mut finding.help
        {
            *help += ", or the whole image with --image CONTAINER=IMAGE";
        }
        let is_inert = |key: &&str| INERT.iter().any(|member| key.eq_ignore_ascii_case(member));
        if stand_in.is_none() || !path.last().is_some_and(is_inert) {
            findings.push(finding);
        }
        node.value = stand_in.map_or(Value::Null, Value::Text);
        return;
    }
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(|item| visit(item, path, findings)),
        Value::Object(entries) => {
            for entry in entries {
                path.push(&entry.key);
                visit(&mut entry.node, path, findings);
                path.pop();
            }
        }
        _ => {}
    }
}
