//! Reads task definitions as people save them, and reports on them by line.
//!
//! Bytes become text (`encoding`), then a tree with positions (`syntax`), which is brought into the
//! shape of a request (`shape`), read into the wire type (`reader`) and judged (`judge`).

mod encoding;
mod finding;
mod json;
mod judge;
mod pitfalls;
mod reader;
mod render;
mod shape;
mod source_map;
mod syntax;
mod tree;
mod yaml;

pub use encoding::{decode, source};
pub use finding::{Finding, Severity};

use crate::Normalised;

/// A caller need not read more than one byte beyond this: a longer file is refused.
pub const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct Checked {
    /// Present if ECS would register the definition, even when it could never be placed.
    pub normalised: Option<Normalised>,
    /// Errors first, then by line.
    pub findings: Vec<Finding>,
    name: String,
    source: String,
}

impl Checked {
    fn new(name: &str, source: String, normalised: Option<Normalised>, findings: Vec<Finding>) -> Self {
        Self { normalised, findings: finding::arrange(findings, &source), name: name.to_owned(), source }
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }

    /// Every finding with its lines of the file, ending in a newline. Empty when there is none.
    pub fn render(&self, colour: bool) -> String {
        render::findings(&self.name, &self.source, &self.findings, colour)
    }
}

/// `name` is shown in findings, and gives a bare list of containers its family.
pub fn check(name: &str, bytes: &[u8]) -> Checked {
    let read =
        load(name, bytes, |root| reader::read(&shape::request(name, root).map_err(|fault| vec![fault])?));
    match read {
        Ok((source, (request, map))) => {
            let (normalised, findings) = judge::request(request, &map, &source);
            Checked::new(name, source, normalised, findings)
        }
        Err(refused) => *refused,
    }
}

/// Reads any JSON or YAML file with the same tolerance. The error is ready to print.
pub fn read_value(name: &str, bytes: &[u8]) -> Result<serde_json::Value, String> {
    match load(name, bytes, |root| reader::read(&root)) {
        Ok((_, (value, _))) => Ok(value),
        Err(refused) => Err(refused.render(false).trim_end().to_owned()),
    }
}

/// The text that positions refer to, and what `read` makes of its tree.
fn load<T>(
    name: &str,
    bytes: &[u8],
    read: impl FnOnce(tree::Node) -> Result<T, Vec<Finding>>,
) -> Result<(String, T), Box<Checked>> {
    let refuse = |source, findings| Box::new(Checked::new(name, source, None, findings));
    let source =
        encoding::source(bytes).map_err(|cause| refuse(String::new(), vec![Finding::error(cause)]))?;
    match syntax::parse(name, &source).map_err(|fault| vec![fault]).and_then(read) {
        Ok(value) => Ok((source, value)),
        Err(findings) => Err(refuse(source, findings)),
    }
}
