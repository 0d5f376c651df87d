//! Finds the scripts in cloud-config and in the YAML of EC2Launch v2.

use std::collections::BTreeSet;

use super::boot::{self, Stage};
use super::cursor::{Command, Scan};
use super::report::{Reporter, quote};
use super::tree::{self, Node, Value};
use super::{Language, document, encoding, tags, words, wrong_language};

fn root(text: &str, reporter: &mut Reporter) -> Option<Node> {
    let parsed =
        tree::parse(text).map_err(|(line, problem)| reporter.error(line, format!("invalid YAML: {problem}")));
    let root = parsed.ok()??;
    let Value::Map(entries) = &root.value else {
        if root.text().is_none_or(|text| !matches!(text, "" | "~")) {
            reporter.error(root.line, "the document must be a YAML mapping");
        }
        return None;
    };
    let mut seen = BTreeSet::new();
    for (line, key) in entries.iter().filter_map(|(key, _)| Some((key.line, key.text()?))) {
        if !seen.insert(key) {
            reporter.error(line, format!("{} appears again, so what it held before is lost", quote(key)));
        }
    }
    Some(root)
}

pub(super) fn cloud_config(text: &str, reporter: &mut Reporter) {
    let Some(root) = root(text, reporter) else { return };
    for key in ["bootcmd", "write_files", "runcmd"] {
        let is_list = |node: &&Node| {
            matches!(node.value, Value::List(_) | Value::Alias)
                || matches!(node.text(), Some("" | "~" | "null"))
        };
        if let Some(node) = root.get(key).filter(|node| !is_list(node)) {
            reporter.error(node.line, format!("`{key}` must be a list, so none of this is done"));
        }
    }
    commands(root.items("bootcmd"), Stage::Early, reporter);
    root.items("write_files").iter().for_each(|file| written_file(file, reporter));
    commands(root.items("runcmd"), Stage::Final, reporter);
}

fn written_file(file: &Node, reporter: &mut Reporter) {
    let member = |key| file.get(key).and_then(Node::text).unwrap_or_default();
    let (Some(content), path) = (file.get("content"), member("path")) else { return };
    let check = |text: &str, reporter: &mut Reporter| {
        if boot::is_tracked(path) {
            boot::write_file(path, &words::lines(1, text), member("append") == "true", reporter);
        } else if document::is_shell(text) {
            let stage =
                if path.starts_with("/var/lib/cloud/scripts/") { Stage::Final } else { Stage::Detached };
            Language::Shell.check(text, stage, reporter);
        }
    };
    if ["", "text/plain"].contains(&member("encoding")) {
        reporter.within(content.line_mapper(), |reporter| check(member("content"), reporter));
    } else if boot::is_tracked(path)
        && let Some(text) = encoding::file_content(member("content"))
    {
        reporter.check_encoded(content.line, |reporter| check(&text, reporter));
    }
}

/// Checks a list of commands. cloud-init joins the items into one script, so an `if` may span several.
fn commands(items: &[Node], stage: Stage, reporter: &mut Reporter) {
    let (mut script, mut lines, mut listed) = (String::new(), Vec::new(), Scan::default());
    for item in items {
        match &item.value {
            Value::Text { text, .. } => {
                lines.extend((1..=text.split('\n').count()).map(item.line_mapper()));
                script.extend([text, "\n"]);
            }
            Value::List(words) => {
                let words: Vec<_> = words.iter().filter_map(Node::text).map(str::to_owned).collect();
                listed.commands.extend((!words.is_empty()).then(|| Command {
                    line: item.line,
                    words,
                    ..Command::default()
                }));
            }
            Value::Map(_) => {
                reporter.error(
                    item.line,
                    "a colon and a space make this command a YAML mapping; quote all of it",
                );
            }
            Value::Alias => {}
        }
    }
    // cloudbase-init reads cloud-config too, and hands these to cmd.
    let mut names = script.lines().chain(listed.commands.iter().map(|command| command.words[0].as_str()));
    if names.any(|line| line.to_ascii_lowercase().starts_with("powershell") || line.contains("C:\\")) {
        return reporter.within(|line| lines[line - 1], |reporter| tags::batch(&script, reporter));
    }
    wrong_language::in_shell(&listed, reporter);
    // cloud-init quotes each word of a list.
    for word in listed.commands.iter_mut().flat_map(|command| &mut command.words) {
        *word = format!("'{}'", word.replace('\'', r"'\''"));
    }
    let place = |line: usize| lines.get(line - 1).or(lines.last()).copied().unwrap_or(1);
    reporter.within(place, |reporter| Language::Shell.check(&script, stage, reporter));
    boot::in_shell(&listed, stage, reporter);
}

pub(super) fn ec2launch(text: &str, reporter: &mut Reporter) {
    let Some(root) = root(text, reporter) else { return };
    expect(&root, "version", &["1.0", "1.1"], reporter);
    for task in root
        .items("tasks")
        .iter()
        .filter(|task| task.get("task").and_then(Node::text) == Some("executeScript"))
    {
        for input in task.items("inputs") {
            expect(input, "frequency", &["once", "always"], reporter);
            expect(input, "runAs", &["localSystem", "admin"], reporter);
            let kind = expect(input, "type", &["powershell", "batch"], reporter);
            let Some((content, script)) = input.get("content").and_then(|node| Some((node, node.text()?)))
            else {
                reporter.error(input.line, "`content` is missing");
                continue;
            };
            reporter.within(content.line_mapper(), |reporter| match kind {
                Some("powershell") => Language::PowerShell.check(script, Stage::Final, reporter),
                _ => tags::batch(script, reporter),
            });
        }
    }
}

fn expect<'a>(map: &'a Node, key: &str, allowed: &[&str], reporter: &mut Reporter) -> Option<&'a str> {
    let node = map.get(key);
    let value = node.and_then(Node::text).filter(|value| allowed.contains(value));
    if value.is_none() {
        reporter.error(node.unwrap_or(map).line, format!("`{key}` must be {}", allowed.join(" or ")));
    }
    value
}
