//! Reads task definitions as people save them, and reports on them by line.
//!
//! Bytes become text (`encoding`), then a tree with positions (`syntax`) whose placeholders are filled
//! (`variables`). Each definition in it (`template`) is brought into the shape of a request (`shape`),
//! read into the wire type (`reader`) and judged (`judge`).

mod container_list;
mod encoding;
mod environment;
mod finding;
mod json;
mod judge;
mod overlay;
mod pitfalls;
mod placeholder;
mod reader;
mod render;
mod shape;
mod source_map;
mod syntax;
mod template;
mod tree;
mod typed;
mod variables;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

pub use encoding::{NotText, decode, source};
pub use environment::{EnvironmentFile, environment_file};
pub use finding::{Finding, Severity};
pub use overlay::TaskSettings;
pub use placeholder::first_placeholder;
use stowline_wire::ecs::RegisterTaskDefinitionRequest;
pub use template::{LeftOut, LeftOutService, STAND_IN_ACCOUNT};
pub use typed::{Problem, read_as};

use self::placeholder::Unfilled;
use self::tree::Node;
use self::variables::Variables;
use crate::Normalised;

/// A caller need not read more than one byte beyond this: a longer file is refused.
pub const MAX_FILE_BYTES: usize = 1 << 20;
/// Roughly the memory that each of YAML's aliases, `--var` and a template's functions may add.
const MAX_EXPANDED_BYTES: usize = 4 * MAX_FILE_BYTES;

/// What the file is read for, which decides whether a gap in it is an error.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Check,
    Run,
    Deploy,
    Explain,
}

/// What the command line adds to a file.
#[derive(Debug, Clone, Default)]
pub struct Inputs {
    pub purpose: Purpose,
    pub variables: BTreeMap<String, String>,
    pub parameters: BTreeMap<String, String>,
    /// Picks task definitions of a template, by logical id, family, or the start of the id.
    pub resource: Option<String>,
    /// By the container's name.
    pub images: BTreeMap<String, String>,
    pub task: TaskSettings,
    /// The caller has something to put in the place of `environmentFiles`.
    pub has_environment_file: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Definition {
    /// Its logical id, if it is from a template.
    pub resource: Option<String>,
    /// Present if ECS would register it, even when it could never be placed.
    pub normalised: Option<Normalised>,
    /// Present in its place if only unfilled placeholders, or the needs of a list, keep it from registering.
    pub draft: Option<Normalised>,
    pub has_placeholders: bool,
    /// What the task around a list of containers must supply, such as `memory`.
    pub needs: Vec<String>,
    /// A finding says that the task cannot start here, or cannot get what it asks for.
    pub is_refused: bool,
    /// The rest of its template. It is worked out only for a deployment.
    pub left_out: LeftOut,
}

impl Definition {
    pub fn request(&self) -> Option<RegisterTaskDefinitionRequest> {
        self.normalised.as_ref().or(self.draft.as_ref()).map(Normalised::to_request)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Checked {
    /// Several only for a template, and none if the file could not be read that far.
    pub definitions: Vec<Definition>,
    /// Errors first, then by line.
    pub findings: Vec<Finding>,
    /// The names among the inputs that the file had a use for.
    pub used_variables: BTreeSet<String>,
    pub used_parameters: BTreeSet<String>,
    name: String,
    source: String,
}

impl Checked {
    /// The file's one definition, if it registers.
    pub fn normalised(&self) -> Option<Normalised> {
        let [only] = &self.definitions[..] else { return None };
        only.normalised.clone()
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    /// Adds a fault that the caller found in a definition.
    pub fn add_error(&mut self, message: &str) {
        self.findings.insert(0, Finding::error(message));
    }

    /// Every finding with its lines of the file, ending in a newline. Empty when there is none.
    pub fn render(&self, colour: bool) -> String {
        render::findings(&self.name, &self.source, &self.findings, colour)
    }

    /// `work` is given the text that positions refer to.
    fn of(name: &str, bytes: &[u8], work: impl FnOnce(&mut Self, &str) -> Result<(), Vec<Finding>>) -> Self {
        let mut checked = Self { name: name.to_owned(), ..Self::default() };
        let (source, outcome) = match encoding::source(bytes) {
            Ok(source) => {
                let outcome = work(&mut checked, &source);
                (source, outcome)
            }
            Err(cause) => (String::new(), Err(vec![Finding::error(cause)])),
        };
        checked.findings.extend(outcome.err().into_iter().flatten());
        Self { findings: finding::arrange(checked.findings, &source), source, ..checked }
    }

    fn read_definitions(&mut self, source: &str, inputs: &Inputs) -> Result<(), Finding> {
        let mut variables = Variables::new(&inputs.variables, source);
        let root = syntax::parse(&self.name, source, &mut variables)?;
        let root = shape::unwrap_template(root, &self.name)?;
        let open = placeholder::all(source).filter(|it| !variables.fills(it)).map(|it| it.text).collect();
        self.used_variables = variables.used;

        let mut requests = Vec::new();
        match template::definitions(&self.name, &root, inputs, &mut self.used_parameters) {
            Some(resources) => {
                for resource in resources? {
                    self.findings.extend(resource.findings);
                    requests.push((Some(resource.id), resource.properties, resource.left_out));
                }
            }
            None => requests.push((None, root, LeftOut::default())),
        }
        let mut names = overlay::Names::default();
        for (resource, written, left_out) in requests {
            let is_list = shape::is_container_list(&written);
            let mut request = shape::request(&self.name, written, &mut self.findings)?;
            overlay::apply(&mut request, inputs, &mut names);
            let definition = self.judge(request, is_list, source, &open, inputs);
            self.definitions.push(Definition { resource, left_out, ..definition });
        }
        if self.definitions.iter().any(|definition| definition.resource.is_some()) {
            self.findings = finding::merge(std::mem::take(&mut self.findings));
        }
        names.check(inputs).inspect_err(|_| self.definitions.clear())
    }

    fn judge(
        &mut self,
        mut request: Node,
        is_list: bool,
        source: &str,
        open: &BTreeSet<&str>,
        inputs: &Inputs,
    ) -> Definition {
        let gaps = template::settle(&mut request);
        let is_whole = !gaps.iter().any(Finding::is_error);
        self.findings.extend(gaps);
        if !is_whole {
            return Definition::default();
        }
        let unfilled = Unfilled::find(&request, source, open);
        let (definition, findings) = match reader::read(&request) {
            Ok((mut request, map)) => {
                inputs.task.apply(&mut request);
                judge::request(request, is_list, &map, source, unfilled, inputs)
            }
            Err(findings) => (Definition::default(), findings),
        };
        self.findings.extend(findings);
        definition
    }
}

/// `name` is shown in findings, and gives a bare list of containers its family and a template its stack.
pub fn load(name: &str, bytes: &[u8], inputs: &Inputs) -> Checked {
    Checked::of(name, bytes, |checked, source| {
        checked.read_definitions(source, inputs).map_err(|it| vec![it])
    })
}

/// [`load`], with nothing from a command line.
pub fn check(name: &str, bytes: &[u8]) -> Checked {
    load(name, bytes, &Inputs::default())
}

/// Reads any JSON or YAML file with the same tolerance. The error is ready to print.
pub fn read_value(name: &str, bytes: &[u8]) -> Result<serde_json::Value, String> {
    let mut value = None;
    let checked = Checked::of(name, bytes, |_, source| {
        let root = syntax::parse_plain(name, source).map_err(|fault| vec![fault])?;
        value = Some(reader::read(&root)?.0);
        Ok(())
    });
    value.ok_or_else(|| checked.render(false).trim_end().to_owned())
}
