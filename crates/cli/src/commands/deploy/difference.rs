//! How two task definitions differ, as a line for each value that does.

use anstyle::AnsiColor;
use anyhow::Result;
use serde_json::Value;
use similar::{Algorithm, ChangeTag};
use stowline_definition::Normalised;

use crate::terminal;

/// Writes a line for each value. A list's item is identified by its name, so that adding one does not rename
/// the others.
fn flatten(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Object(members) if !members.is_empty() => {
            for (name, member) in members {
                let is_in_path = member.as_str().is_some_and(|text| path.ends_with(&format!("[{text}]")));
                if !(is_in_path && members.len() > 1 && ["name", "key"].contains(&name.as_str())) {
                    flatten(format!("{path}.{name}").trim_start_matches('.'), member, lines);
                }
            }
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            for (index, item) in items.iter().enumerate() {
                let name = item["name"].as_str().or(item["key"].as_str());
                flatten(
                    &format!("{path}[{}]", name.map_or_else(|| index.to_string(), str::to_owned)),
                    item,
                    lines,
                );
            }
        }
        // These two override the image's own even when empty. Other empty lists are the same as none.
        Value::Array(items)
            if items.is_empty() && !path.ends_with(".command") && !path.ends_with(".entryPoint") => {}
        plain => lines.push(format!("{path}: {plain}")),
    }
}

fn lines(definition: &Normalised) -> Result<Vec<String>> {
    // A revision that an earlier release stored may lack a default that is filled in now.
    let mut request = Normalised::draft(definition.to_request()).to_request();
    request.tags.iter_mut().for_each(|tags| tags.sort_by(|a, b| a.key.cmp(&b.key)));
    let mut lines = Vec::new();
    flatten("", &serde_json::to_value(request)?, &mut lines);
    Ok(lines)
}

/// Returns the differing lines, each beginning with `-` or `+`. There are none if the two mean the same.
pub(super) fn between(old: Option<&Normalised>, new: &Normalised) -> Result<Vec<String>> {
    let (old, new) = (old.map(lines).transpose()?.unwrap_or_default(), lines(new)?);
    let steps = similar::capture_diff_slices(Algorithm::Myers, &old, &new);
    let changes = steps.iter().flat_map(|step| step.iter_changes(&old, &new));
    let changes = changes.filter(|change| change.tag() != ChangeTag::Equal);
    let mut changes: Vec<_> = changes.map(|change| format!("{} {}", change.tag(), change.value())).collect();
    // A value's old and new lines belong together.
    let path = |line: &str| line[2..].split(": ").next().unwrap_or_default().to_owned();
    let order: Vec<_> = changes.iter().map(|line| path(line)).collect();
    changes.sort_by_cached_key(|line| {
        let own = path(line);
        order.iter().position(|other| *other == own)
    });
    Ok(changes)
}

pub(super) fn painted(line: &str) -> String {
    let colour = if line.starts_with('-') { AnsiColor::Red } else { AnsiColor::Green };
    terminal::paint(colour.on_default(), &terminal::text(line))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn definition(environment: Value, command: Value) -> Normalised {
        let web = json!({"name": "web", "image": "nginx", "memory": 64, "environment": environment, "command": command});
        let request = json!({"family": "web", "containerDefinitions": [web]});
        stowline_definition::normalise(serde_json::from_value(request).unwrap()).unwrap()
    }

    #[test]
    fn only_the_values_that_differ_are_shown_each_under_its_whole_path() {
        let [a, b] = ["A", "B"].map(|name| json!({"name": name, "value": "1"}));
        let old = definition(json!([b]), json!(["x"]));
        assert_eq!(between(Some(&old), &old).unwrap(), [""; 0]);
        assert_eq!(
            between(Some(&old), &definition(json!([a, b]), json!(["x", "y"]))).unwrap(),
            [
                r#"- containerDefinitions[web].command: ["x"]"#,
                r#"+ containerDefinitions[web].command: ["x","y"]"#,
                r#"+ containerDefinitions[web].environment[A].value: "1""#,
            ]
        );
        assert_eq!(
            between(Some(&old), &definition(json!([]), json!(["x"]))).unwrap(),
            [r#"- containerDefinitions[web].environment[B].value: "1""#]
        );
    }
}
