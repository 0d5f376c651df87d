//! Recognises the placeholders that a deploy script would fill, and reports those that have no value.

use std::collections::{BTreeMap, BTreeSet};

use super::Finding;
use super::tree::{Node, Span, Value};

/// The search for a closing bracket ends after this many bytes.
const MAX_BYTES: usize = 256;

#[derive(Debug, Clone, Copy)]
pub(super) struct Placeholder<'a> {
    pub(super) start: usize,
    /// The placeholder as it is written, with its brackets.
    pub(super) text: &'a str,
    pub(super) name: &'a str,
    /// What ecspresso's ``{{ env `NAME` `DEFAULT` }}`` falls back to.
    pub(super) default: Option<&'a str>,
}

impl<'a> Placeholder<'a> {
    /// Parses the placeholder that begins at `start`, which must be a character boundary.
    pub(super) fn at(source: &'a str, start: usize) -> Option<Self> {
        let rest = &source[start..];
        let rest = &rest[..rest.floor_char_boundary(MAX_BYTES)];
        let between = |open: &str, close: &str| {
            let (inner, _) = rest.strip_prefix(open)?.split_once(close)?;
            Some((&rest[..open.len() + inner.len() + close.len()], inner))
        };
        let named = |text, name| is_name(name).then_some(Self { start, text, name, default: None });
        let found = if let Some((text, inner)) = between("${{", "}}").or(between("{{", "}}")) {
            let called = |name: &'a str, default| {
                (!name.is_empty() && !name.contains('=')).then_some(Self { start, text, name, default })
            };
            match inner.split('`').collect::<Vec<_>>()[..] {
                [name] => named(text, name.trim_matches([' ', '\t', '-'])),
                [call, name, _] if is_lookup_function(call.trim()) => called(name, None),
                [call, name, _, default, _] if call.trim() == "env" => called(name, Some(default)),
                _ => None,
            }
        } else if let Some((text, inner)) = between("${", "}") {
            // Terraform allows spaces, and `~` to strip those around the placeholder.
            let inner = inner.trim_matches([' ', '\t', '~']);
            let encoded =
                inner.strip_prefix("jsonencode(").and_then(|call| call.strip_suffix(')')).map(str::trim);
            named(text, encoded.or(inner.split_once(":-").map(|(name, _)| name)).unwrap_or(inner))
        } else {
            let capitals = |(_, inner): &(_, &str)| inner.len() > 1 && !inner.contains(char::is_lowercase);
            between("<", ">").filter(capitals).and_then(|(text, inner)| named(text, inner))
        }?;
        // Terraform and Compose write `$${NAME}` for text that is not theirs to fill.
        let escaped = found.text.starts_with('$') && source[..start].ends_with('$');
        (!escaped && !found.text.contains('\n')).then_some(found)
    }

    /// Parses a placeholder outside a string. There `$NAME` counts too, as jq and envsubst write it.
    pub(super) fn bare(source: &'a str, start: usize) -> Option<Self> {
        Self::at(source, start).or_else(|| {
            let rest = source[start..].strip_prefix('$')?;
            let length = rest.bytes().take(MAX_BYTES).take_while(|c| c.is_ascii_alphanumeric() || *c == b'_');
            let name = &rest[..length.count()];
            let text = &source[start..=start + name.len()];
            is_name(name).then_some(Self { start, text, name, default: None })
        })
    }

    pub(super) fn span(&self) -> Span {
        self.start..self.start + self.text.len()
    }

    pub(super) fn help(&self) -> String {
        format!("fill in {} with --var {}=VALUE", self.text, self.name)
    }
}

/// Whether it is one of ecspresso's functions that give the value of one name.
fn is_lookup_function(function: &str) -> bool {
    ["env", "must_env", "ssm", "secretsmanager_arn", "cfn_export"].contains(&function)
        || function.ends_with("tfstate")
}

fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.[]".contains(c))
}

pub(super) fn all(text: &str) -> impl Iterator<Item = Placeholder<'_>> {
    let mut end = 0;
    text.match_indices(['$', '{', '<']).filter_map(move |(start, _)| {
        let found = (start >= end).then(|| Placeholder::at(text, start))??;
        end = found.span().end;
        Some(found)
    })
}

/// Returns the name of the first placeholder in the text.
pub fn first_placeholder(text: &str) -> Option<&str> {
    all(text).next().map(|found| found.name)
}

/// The placeholders that are left in the strings of a request.
#[derive(Default)]
pub(super) struct Unfilled {
    /// The warnings, by the placeholder's text.
    warnings: BTreeMap<String, Finding>,
    /// The offset of each string that holds a placeholder.
    strings: BTreeSet<usize>,
    shown: BTreeSet<(usize, String)>,
}

impl Unfilled {
    /// Searches the request. `written` holds the file's placeholders that got no value; any other is part of
    /// a value.
    pub(super) fn find(request: &Node, source: &str, written: &BTreeSet<&str>) -> Self {
        let mut unfilled = Self::default();
        unfilled.search(request, false, source, written);
        unfilled
    }

    fn search(&mut self, node: &Node, for_a_shell: bool, source: &str, written: &BTreeSet<&str>) {
        match &node.value {
            Value::Text(text) => self.note(text, &node.span, for_a_shell, source, written),
            Value::List(items) => {
                items.iter().for_each(|item| self.search(item, for_a_shell, source, written))
            }
            Value::Object(entries) => {
                for entry in entries.iter().filter(|entry| !entry.is_annotation()) {
                    self.note(&entry.key, &entry.key_span, false, source, written);
                    self.search(&entry.node, entry.is("command") || entry.is("entryPoint"), source, written);
                }
            }
            _ => {}
        }
    }

    fn note(&mut self, text: &str, span: &Span, for_a_shell: bool, source: &str, written: &BTreeSet<&str>) {
        let is_shell_text = |found: &Placeholder| {
            for_a_shell
                && !["{{", "${ ", "${~", "${jsonencode("].iter().any(|opening| found.text.contains(opening))
        };
        for found in all(text).filter(|found| written.contains(found.text) && !is_shell_text(found)) {
            self.strings.insert(span.start);
            if self.warnings.len() > super::finding::MAX_FINDINGS {
                return;
            }
            let warning = self.warnings.entry(found.text.to_owned()).or_insert_with(|| {
                Finding::warning(format!("the placeholder {} is not filled in", found.text))
                    .help(found.help())
            });
            // The search is made once for a string, however often the placeholder is in it.
            if self.shown.insert((span.start, found.text.to_owned())) {
                let offset = source.get(span.clone()).and_then(|string| string.find(found.text));
                let exact = offset.map(|offset| span.start + offset..span.start + offset + found.text.len());
                warning.places.push(exact.unwrap_or(span.clone()));
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.strings.is_empty()
    }

    pub(super) fn is_in(&self, string: &Span) -> bool {
        self.strings.contains(&string.start)
    }

    pub(super) fn warnings(self) -> impl Iterator<Item = Finding> {
        self.warnings.into_values()
    }
}
