//! Brings each form that a definition is saved in to the form of a RegisterTaskDefinition request.

use super::tree::{Entry, Node, Value};
use super::{Finding, container_list, syntax};
use crate::tags::is_reserved;

/// The members that describe output and boto3 add to a definition.
const READ_ONLY: [&str; 10] = [
    "taskDefinitionArn",
    "revision",
    "status",
    "requiresAttributes",
    "compatibilities",
    "registeredAt",
    "registeredBy",
    "deregisteredAt",
    "deleteRequestedAt",
    "ResponseMetadata",
];
/// This limit bounds the reader's passes. No definition of 64 KiB holds so many values.
const MAX_VALUES: usize = 32_768;
const CONTAINERS: &str = "containerDefinitions";

/// Whether the file holds a list of containers, or one container, and nothing of their task.
pub(super) fn is_container_list(root: &Node) -> bool {
    let has = |key| root.entry(key).is_some();
    matches!(root.value, Value::List(_)) || (has("name") && has("image") && !has(CONTAINERS))
}

pub(super) fn request(name: &str, mut root: Node, warnings: &mut Vec<Finding>) -> Result<Node, Finding> {
    if root.count() > MAX_VALUES {
        return Err(Finding::error(format!(
            "the file holds more than {MAX_VALUES} values, too many for a task definition"
        )));
    }
    let span = root.span.clone();
    if is_container_list(&root) && matches!(root.value, Value::Object(_)) {
        root = Node { span: span.clone(), value: Value::List(vec![root]) };
    }
    let mut entries = match root.value {
        Value::Object(entries) => unwrap_described(entries),
        Value::Unresolved(_) => return Ok(root),
        Value::List(ref items) => {
            let is_definition =
                |item: &&Node| item.entry(CONTAINERS).or(item.entry("taskDefinition")).is_some();
            if let Some(item) = items.iter().find(is_definition) {
                let finding =
                    Finding::error("the file holds a list of task definitions").at(item.span.clone());
                return Err(finding.help("put each in a file of its own, without the outer list"));
            }
            warnings.extend(container_list::drop_misplaced_keys(&mut root));
            let family = Node { span: span.clone(), value: Value::Text(family(name)) };
            let entry = |key: &str, node| Entry { key: key.to_owned(), key_span: span.clone(), node };
            vec![entry("family", family), entry(CONTAINERS, root)]
        }
        _ => {
            let expected = "expected a task definition or a list of containers";
            return Err(Finding::error(format!("{expected}, but found {}", root.describe())).at(span));
        }
    };
    entries.retain(|entry| !READ_ONLY.iter().any(|key| entry.is(key)) && !is_default_network(entry));
    entries.iter_mut().for_each(tidy);
    Ok(Node { span, value: Value::Object(entries) })
}

/// Unwraps the output of `aws cloudformation get-template`, which gives a JSON template as an object and a
/// YAML one as text.
pub(super) fn unwrap_template(root: Node, name: &str) -> Result<Node, Finding> {
    let Some(Entry { node: body, .. }) = root.entry("TemplateBody") else { return Ok(root) };
    let Value::Text(text) = &body.value else { return Ok(body.clone()) };
    let mut template = syntax::parse_plain(name, &text.replace("\r\n", "\n"))
        .map_err(|fault| Finding { places: vec![body.span.clone()], ..fault })?;
    template.relocate(&body.span);
    Ok(template)
}

/// Unwraps describe output, which has the tags beside the definition, not in it.
fn unwrap_described(mut outer: Vec<Entry>) -> Vec<Entry> {
    let Some(index) = outer.iter().position(|entry| entry.is("taskDefinition")) else { return outer };
    let Value::Object(inner) = &mut outer[index].node.value else { return outer };
    let mut entries = std::mem::take(inner);
    outer.remove(index);
    entries.extend(outer);
    entries.retain(|entry| match &entry.node.value {
        Value::Null => !entry.is("tags"),
        Value::List(items) => !(entry.is("tags") && items.is_empty()),
        _ => true,
    });
    entries
}

/// Whether the entry holds the AWS console's name for leaving the network mode to the node.
fn is_default_network(entry: &Entry) -> bool {
    entry.is("networkMode") && matches!(entry.node.scalar(), Some("default" | "<default>"))
}

fn tidy(entry: &mut Entry) {
    if (entry.is("cpu") || entry.is("memory"))
        && let Some(number) = entry.node.whole_number()
    {
        entry.node.value = Value::Text(number.to_string());
    } else if entry.is("proxyConfiguration")
        && let Some(properties) = entry.node.entry_mut("ProxyConfigurationProperties")
    {
        // This is the only name in which CloudFormation differs from the API by more than its case.
        properties.key = "properties".to_owned();
    } else if entry.is("tags")
        && let Value::List(tags) = &mut entry.node.value
    {
        // AWS adds these itself, so they are read-only too.
        tags.retain(|tag| !tag.entry("key").and_then(|key| key.node.scalar()).is_some_and(is_reserved));
    }
}

/// Returns the file's name up to its first full stop, in the characters that a family allows.
pub(super) fn family(name: &str) -> String {
    let file = name.rsplit(['/', '\\']).next().unwrap_or(name);
    let stem = file.split('.').find(|part| !part.is_empty()).unwrap_or_default();
    let family = stem.replace(|character: char| !character.is_ascii_alphanumeric() && character != '_', "-");
    match family.trim_matches('-') {
        "" => "task".to_owned(),
        family => family.to_owned(),
    }
}
