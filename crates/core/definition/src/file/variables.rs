//! Fills placeholders from `--var`.
//!
//! A value is never parsed as part of the file, so it cannot end a string or add a key. A placeholder that
//! would cause a syntax error is masked by as many harmless bytes, which keeps every position true, and the
//! values then go into the tree.

use std::collections::{BTreeMap, BTreeSet};

use super::placeholder::{self, Placeholder};
use super::tree::{Node, Value};
use super::{Finding, MAX_EXPANDED_BYTES, json, yaml};

/// The marks are private-use characters of four bytes, the length of the shortest placeholder.
const MARKS: std::ops::RangeInclusive<char> = '\u{f0000}'..='\u{ffffd}';

pub(super) struct Variables<'a> {
    values: &'a BTreeMap<String, String>,
    pub(super) used: BTreeSet<String>,
    added_bytes: usize,
    /// Whether the file is a template whose `${NAME}` get values, so that `$${` is its way to write `${`.
    unescapes: bool,
}

/// How the placeholders of one file were masked.
#[derive(Default)]
struct Masks<'s> {
    /// The JSON placeholders that stand for a whole value, by offset.
    bare: BTreeMap<usize, Placeholder<'s>>,
    /// The YAML placeholders that have a value. Each was replaced by its mark and some underscores.
    marks: BTreeMap<char, Placeholder<'s>>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(values: &'a BTreeMap<String, String>, source: &str) -> Self {
        let unescapes = placeholder::all(source)
            .any(|found| found.text.starts_with("${") && values.contains_key(found.name));
        Self { values, used: BTreeSet::new(), added_bytes: 0, unescapes }
    }

    pub(super) fn fills(&self, found: &Placeholder) -> bool {
        self.values.contains_key(found.name) || found.default.is_some()
    }

    pub(super) fn json(&mut self, source: &str) -> Result<Option<Node>, Finding> {
        let (filled, open): (Vec<_>, Vec<_>) =
            outside_strings(source).into_iter().partition(|found| self.fills(found));
        let mut masked = source.to_owned();
        for found in &filled {
            masked.replace_range(found.span(), &format!("\"{}\"", " ".repeat(found.text.len() - 2)));
        }
        let masks = Masks {
            bare: filled.into_iter().map(|found| (found.start, found)).collect(),
            ..Masks::default()
        };
        // After an earlier fault, such as a lost quote, what looks bare may not be.
        let reaches =
            |fault: &Finding, first: &Placeholder| fault.places.iter().all(|at| at.start >= first.start);
        match (json::parse(&masked), open.first()) {
            (Err(fault), Some(first)) if reaches(&fault, first) => Err(unfilled(&open)),
            (parsed, _) => parsed?.map(|root| self.filled(root, &masks)).transpose(),
        }
    }

    pub(super) fn yaml(&mut self, source: &str) -> Result<Option<Node>, Finding> {
        let taken: BTreeSet<_> = source.chars().filter(|c| MARKS.contains(c)).collect();
        let mut free = MARKS.filter(|mark| !taken.contains(mark));
        let (mut masked, mut masks, mut known) = (source.to_owned(), Masks::default(), BTreeMap::new());
        for found in placeholder::all(source).filter(|found| self.fills(found)) {
            let Some(mark) = *known.entry(found.text).or_insert_with(|| free.next()) else { break };
            masks.marks.insert(mark, found);
            masked.replace_range(found.span(), &format!("{mark}{}", padding(&found)));
        }
        yaml::parse(&masked)?.map(|root| self.filled(root, &masks)).transpose()
    }

    fn filled(&mut self, mut root: Node, masks: &Masks) -> Result<Node, Finding> {
        self.fill(&mut root, masks, false);
        if self.added_bytes > MAX_EXPANDED_BYTES {
            return Err(Finding::error(format!("--var adds more than {} MiB", MAX_EXPANDED_BYTES >> 20)));
        }
        Ok(root)
    }

    /// Returns the placeholder's value, or an empty string once too much has been added.
    fn value<'s>(&mut self, found: &Placeholder<'s>) -> &'s str
    where
        'a: 's,
    {
        self.used.insert(found.name.to_owned());
        let value = self.values.get(found.name).map(String::as_str).or(found.default).unwrap_or_default();
        self.added_bytes = self.added_bytes.saturating_add(value.len());
        if self.added_bytes > MAX_EXPANDED_BYTES { "" } else { value }
    }

    /// Fills the node's placeholders. `in_sub` is set for the string of an `Fn::Sub`, which would read a
    /// value's `${` as its own.
    fn fill(&mut self, node: &mut Node, masks: &Masks, in_sub: bool) {
        match &mut node.value {
            Value::Text(text) => match masks.bare.get(&node.span.start) {
                Some(found) => *node = self.bare(found, false).pop().unwrap_or_else(|| node.clone()),
                None => *text = self.text(text, masks, in_sub),
            },
            Value::List(items) => {
                for (index, mut item) in std::mem::take(items).into_iter().enumerate() {
                    if let Some(found) = masks.bare.get(&item.span.start) {
                        items.extend(self.bare(found, true));
                    } else {
                        self.fill(&mut item, masks, in_sub && index == 0);
                        items.push(item);
                    }
                }
            }
            Value::Object(entries) => {
                for entry in entries {
                    entry.key = match masks.bare.get(&entry.key_span.start) {
                        Some(found) => self.value(found).to_owned(),
                        None => self.text(&entry.key, masks, false),
                    };
                    self.fill(&mut entry.node, masks, entry.key == "Fn::Sub");
                }
            }
            Value::Tagged(tag, inner) => self.fill(inner, masks, tag == "!Sub"),
            Value::Null | Value::Boolean(_) | Value::Number(_) | Value::Unresolved(_) => {}
        }
    }

    /// Reads the placeholder's value as one JSON value, or in a list as any number of them. A value that is
    /// not JSON becomes text.
    fn bare(&mut self, found: &Placeholder, in_list: bool) -> Vec<Node> {
        let value = self.value(found);
        let mut nodes = match json::parse_strictly(&format!("[{value}]")) {
            Some(Node { value: Value::List(items), .. }) if in_list || items.len() == 1 => items,
            _ => vec![Node { span: found.span(), value: Value::Text(value.to_owned()) }],
        };
        nodes.iter_mut().for_each(|node| node.relocate(&found.span()));
        nodes
    }

    fn text(&mut self, text: &str, masks: &Masks, in_sub: bool) -> String {
        let (mut filled, mut at) = (String::new(), 0);
        while let Some(next) = text[at..].chars().next() {
            let after = at + next.len_utf8();
            let marked = masks.marks.get(&next).filter(|found| text[after..].starts_with(&padding(found)));
            let written = "${<".contains(next).then(|| Placeholder::at(text, at)).flatten();
            match marked.copied().or(written.filter(|found| self.fills(found))) {
                Some(found) => {
                    let value = self.value(&found);
                    filled += &if in_sub { value.replace("${", "${!") } else { value.to_owned() };
                    at += found.text.len();
                }
                None if self.unescapes && !in_sub && text[at..].starts_with("$${") => {
                    filled += "${";
                    at += "$${".len();
                }
                None => {
                    filled.push(next);
                    at = after;
                }
            }
        }
        filled
    }
}

fn padding(found: &Placeholder) -> String {
    "_".repeat(found.text.len() - MARKS.start().len_utf8())
}

/// Returns the placeholders of a JSON text that are in no string or comment. The parser's own scanner would
/// stop at the first.
fn outside_strings(source: &str) -> Vec<Placeholder<'_>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(next) = source[at..].chars().next() {
        let rest = &source[at..];
        let through = |end: &str| rest[2..].find(end).map_or(rest.len(), |offset| 2 + offset + end.len());
        at += match next {
            '"' | '\'' => {
                let mut escaped = false;
                let closes = |c: char| {
                    let closes = c == next && !escaped;
                    escaped = c == '\\' && !escaped;
                    closes
                };
                rest[1..].find(closes).map_or(rest.len(), |offset| offset + 2)
            }
            '/' if rest.starts_with("//") => through("\n"),
            '/' if rest.starts_with("/*") => through("*/"),
            '$' | '{' | '<' => Placeholder::bare(source, at).map_or(1, |placeholder| {
                found.push(placeholder);
                placeholder.text.len()
            }),
            _ => next.len_utf8(),
        };
    }
    found
}

/// Names all the unfilled placeholders in one finding, so that the user can supply them in one go.
fn unfilled(open: &[Placeholder]) -> Finding {
    let mut seen = BTreeSet::new();
    let distinct: Vec<_> = open.iter().filter(|found| seen.insert(found.name)).collect();
    let texts: Vec<_> = distinct.iter().map(|found| found.text).collect();
    let flags: Vec<_> = distinct.iter().map(|found| format!("--var {}=VALUE", found.name)).collect();
    let subject = if let [one] = texts[..] {
        format!("the placeholder {one} is")
    } else {
        format!("the placeholders {} are", texts.join(", "))
    };
    let finding = Finding::error(format!("invalid JSON: {subject} not filled in"));
    open.iter().map(Placeholder::span).fold(finding, Finding::at).help(format!("give {}", flags.join(" ")))
}
