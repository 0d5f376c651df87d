//! Walks a value and evaluates the functions in it, within a budget for the whole template.

use std::collections::{BTreeMap, BTreeSet};

use stowline_query::excerpt;

use super::UnresolvedValue;
use crate::file::tree::{Entry, MAX_DEPTH, Node, Span, Value};
use crate::file::{Finding, MAX_EXPANDED_BYTES};

pub(super) type Resolved<T> = Result<T, Box<UnresolvedValue>>;

/// The bytes that each value is charged, apart from its text.
pub(super) const VALUE_BYTES: usize = 32;

pub(super) struct Resolver<'a> {
    pub(super) parameters: BTreeMap<&'a str, &'a Node>,
    pub(super) mappings: BTreeMap<&'a str, &'a Node>,
    pub(super) resources: BTreeMap<&'a str, &'a Node>,
    conditions: BTreeMap<&'a str, &'a Node>,
    pub(super) stack: &'a str,
    given: &'a BTreeMap<String, String>,
    asked: BTreeSet<String>,
    /// The warnings about stand-ins, by the name that `--param` would take.
    pub(super) stand_ins: BTreeMap<String, Finding>,
    charged_bytes: usize,
    depth: usize,
}

fn by_key(entries: &[Entry]) -> BTreeMap<&str, &Node> {
    entries.iter().map(|entry| (entry.key.as_str(), &entry.node)).collect()
}

/// Returns the name of the function that the node calls, without its `Fn::`, and the argument.
pub(super) fn call(node: &Node) -> Option<(&str, &Node)> {
    match (&node.value, node.entries()) {
        (Value::Tagged(tag, argument), _) => Some((tag.trim_start_matches('!'), argument)),
        (_, [only]) if only.key == "Ref" => Some(("Ref", &only.node)),
        (_, [only]) => Some((only.key.strip_prefix("Fn::")?, &only.node)),
        _ => None,
    }
}

impl<'a> Resolver<'a> {
    pub(super) fn new(
        root: &'a Node,
        resources: &'a [Entry],
        stack: &'a str,
        given: &'a BTreeMap<String, String>,
    ) -> Self {
        let section =
            |name| by_key(root.entry(name).map(|section| section.node.entries()).unwrap_or_default());
        Self {
            parameters: section("Parameters"),
            mappings: section("Mappings"),
            conditions: section("Conditions"),
            resources: by_key(resources),
            stack,
            given,
            asked: BTreeSet::new(),
            stand_ins: BTreeMap::new(),
            charged_bytes: 0,
            depth: 0,
        }
    }

    /// Returns the value that `--param` gives this name.
    pub(super) fn given(&mut self, name: &str) -> Option<&'a str> {
        let value = self.given.get(name)?;
        self.asked.insert(name.to_owned());
        Some(value)
    }

    pub(super) fn known_parameter_names(self) -> impl Iterator<Item = String> {
        let pseudo = self.given.keys().filter(|name| super::references::PSEUDO.contains(&name.as_str()));
        self.parameters.into_keys().map(str::to_owned).chain(self.asked).chain(pseudo.cloned())
    }

    /// Returns the warnings since the last call, or an error if the budget is spent.
    pub(super) fn finish(&mut self) -> Result<Vec<Finding>, Finding> {
        self.charge(0, &(0..0)).map_err(|unresolved| Finding::error(unresolved.problem))?;
        Ok(std::mem::take(&mut self.stand_ins).into_values().collect())
    }

    pub(super) fn charge(&mut self, bytes: usize, place: &Span) -> Resolved<()> {
        self.charged_bytes = self.charged_bytes.saturating_add(bytes);
        if self.charged_bytes > MAX_EXPANDED_BYTES {
            let problem = format!("the template expands to more than {} MiB", MAX_EXPANDED_BYTES >> 20);
            return Err(UnresolvedValue::fault(problem, place));
        }
        Ok(())
    }

    /// Runs `work` one level deeper. Depth is limited, since conditions and resources may refer to each other
    /// in a circle.
    fn nested<T>(&mut self, node: &Node, work: impl FnOnce(&mut Self) -> Resolved<T>) -> Resolved<T> {
        self.charge(VALUE_BYTES + node.scalar().map_or(0, str::len), &node.span)?;
        if self.depth >= MAX_DEPTH {
            let problem = format!("references go in a circle, or more than {MAX_DEPTH} levels deep");
            return Err(UnresolvedValue::fault(problem, &node.span));
        }
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }

    /// Evaluates every function in the node. `AWS::NoValue` becomes null, which an object takes as unset.
    pub(super) fn value(&mut self, node: &Node) -> Node {
        let value = self.nested(node, |this| match (call(node), &node.value) {
            (Some((name, argument)), _) => this.function(name, argument, &node.span),
            (None, Value::List(items)) => {
                let items = items.iter().map(|item| (call(item).is_some(), this.value(item)));
                let kept = items.filter(|(called, item)| !(*called && matches!(item.value, Value::Null)));
                Ok(node.with(Value::List(kept.map(|(_, item)| item).collect())))
            }
            (None, Value::Object(entries)) => {
                this.charge(entries.iter().map(|entry| entry.key.len()).sum(), &node.span)?;
                let resolve = |Entry { key, key_span, node }: &Entry| Entry {
                    key: key.clone(),
                    key_span: key_span.clone(),
                    node: this.value(node),
                };
                Ok(node.with(Value::Object(entries.iter().map(resolve).collect())))
            }
            (None, _) => Ok(node.clone()),
        });
        value.unwrap_or_else(|unresolved| node.with(Value::Unresolved(unresolved)))
    }

    pub(super) fn text(&mut self, node: &Node) -> Resolved<String> {
        as_text(self.value(node))
    }

    pub(super) fn list(&mut self, node: &Node) -> Resolved<Vec<Node>> {
        let resolved = self.value(node);
        match resolved.value {
            Value::List(items) => Ok(items),
            Value::Unresolved(unresolved) => Err(unresolved),
            _ => Err(UnresolvedValue::fault(
                format!("expected a list, but found {}", resolved.describe()),
                &node.span,
            )),
        }
    }

    /// Returns the value under exactly this key. The search is charged to the budget, as a table may be long.
    pub(super) fn look_up<'n>(&mut self, table: &'n Node, key: &str) -> Option<&'n Node> {
        self.charge(table.entries().len(), &table.span).ok()?;
        table.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    /// Evaluates a property, or returns `None` if the resource does not set it.
    pub(super) fn property(&mut self, resource: &Node, name: &str) -> Option<Resolved<String>> {
        let properties = self.look_up(resource, "Properties")?;
        let written = self.look_up(properties, name)?;
        Some(self.value(written)).filter(|value| !matches!(value.value, Value::Null)).map(as_text)
    }

    pub(super) fn is_deployed(&mut self, resource: &Entry) -> Option<bool> {
        self.named_condition(&resource.node.entry("Condition")?.node).ok()
    }

    pub(super) fn named_condition(&mut self, name: &Node) -> Resolved<bool> {
        let text = self.text(name)?;
        match self.conditions.get(text.as_str()) {
            Some(condition) => self.holds(condition),
            None => Err(UnresolvedValue::fault(
                format!("the template has no condition '{}'", excerpt(&text)),
                &name.span,
            )),
        }
    }

    fn holds(&mut self, condition: &Node) -> Resolved<bool> {
        let named = condition
            .entries()
            .first()
            .filter(|entry| entry.key == "Condition")
            .map(|entry| ("Condition", &entry.node));
        self.nested(condition, |this| {
            let (name, argument) = named.or(call(condition)).unwrap_or(("", condition));
            match (name, argument.items()) {
                ("Condition", _) => this.named_condition(argument),
                ("Not", [inner]) => Ok(!this.holds(inner)?),
                ("Equals", [left, right]) => Ok(this.text(left)? == this.text(right)?),
                ("And" | "Or", terms @ [_, ..]) => {
                    // One term may decide the condition, even if the others are unknown.
                    let (decisive, mut unknown) = (name == "Or", None);
                    for term in terms {
                        match this.holds(term) {
                            Ok(value) if value == decisive => return Ok(decisive),
                            outcome => unknown = unknown.or(outcome.err()),
                        }
                    }
                    unknown.map_or(Ok(!decisive), Err)
                }
                _ => this.text(condition)?.to_ascii_lowercase().parse().map_err(|_| {
                    UnresolvedValue::fault(
                        "a condition is Fn::Equals, Fn::Not, Fn::And, Fn::Or or Condition",
                        &condition.span,
                    )
                }),
            }
        })
    }
}

pub(super) fn as_text(resolved: Node) -> Resolved<String> {
    match resolved.value {
        Value::Boolean(text) => Ok(text.to_ascii_lowercase()),
        Value::Number(text) | Value::Text(text) => Ok(text),
        Value::Unresolved(unresolved) => Err(unresolved),
        _ => Err(UnresolvedValue::fault(
            format!("expected text, but found {}", resolved.describe()),
            &resolved.span,
        )),
    }
}
