//! Reads a tree into a serde type, forgiving what has only one possible meaning.
//!
//! The type asks for what it wants, so no schema is kept here. serde stops at its first error, so reading
//! goes in passes: each skips one more faulty value, or learns one more spelling of an enumerated value, and
//! starts again.

mod deserializer;
pub(super) mod suggest;

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use stowline_query::excerpt;

use self::deserializer::{Cause, Cursor, Fault};
use super::finding::MAX_FINDINGS;
use super::source_map::SourceMap;
use super::tree::Node;
use super::{Finding, placeholder};

#[derive(Default)]
struct Reader {
    /// The paths of the values that earlier passes found faulty.
    skipped_paths: BTreeSet<String>,
    /// ECS's spelling of each enumerated value, by the member's name and the value as written.
    spellings: BTreeMap<(String, String), &'static str>,
    /// Unknown and repeated keys, which do not end a pass.
    key_faults: Vec<Finding>,
    map: SourceMap,
}

pub(super) fn read<T: DeserializeOwned>(root: &Node) -> Result<(T, SourceMap), Vec<Finding>> {
    let mut reader = Reader::default();
    let mut findings = Vec::new();
    loop {
        reader.key_faults.clear();
        let result = T::deserialize(Cursor::root(root, &mut reader));
        let done = match result {
            Ok(value) if findings.is_empty() && reader.key_faults.is_empty() => {
                return Ok((value, reader.map));
            }
            Ok(_) => true,
            Err(fault) => !reader.learn(*fault.0, &mut findings),
        };
        if done || findings.len() > MAX_FINDINGS {
            findings.append(&mut reader.key_faults);
            return Err(findings);
        }
    }
}

impl Reader {
    /// Records the fault, and returns whether another pass can get further.
    fn learn(&mut self, fault: Fault, findings: &mut Vec<Finding>) -> bool {
        let Fault { cause, site } = fault;
        let site = site.unwrap_or_default();
        let subject = if site.path.is_empty() { "the file".to_owned() } else { excerpt(&site.path) };
        let finding = match cause {
            Cause::Other(message) => Finding::error(format!("{subject}: {message}")),
            Cause::Expected(wanted) => {
                Finding::error(format!("{subject} must be {wanted}, but is {}", site.found))
            }
            Cause::Variant { written, .. } if written == "distinctInstance" && site.member == "type" => {
                Finding::error("constraint.type 'distinctInstance' is not supported.")
                    .help("give it when the task is run, not in the definition")
            }
            Cause::Variant { written, names } => {
                let meant = names.iter().find(|name| name.eq_ignore_ascii_case(written.trim()));
                if let Some(meant) = meant
                    && self.spellings.len() < MAX_FINDINGS
                    && self.spellings.insert((site.member.clone(), written.clone()), meant).is_none()
                {
                    return true;
                }
                let finding = Finding::error(format!("{subject} cannot be '{}'", excerpt(&written)));
                finding.help(suggest::help(&written, names))
            }
        };
        let finding = placeholder::all(&site.text)
            .take(1)
            .map(|placeholder| placeholder.help())
            .fold(finding, Finding::help);
        findings.push(finding.at(site.span));
        !site.path.is_empty() && self.skipped_paths.insert(site.path)
    }
}
