//! Reads the files that commands are given.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use stowline_definition::Normalised;
use stowline_definition::file::{self, Checked, Inputs, LeftOut, MAX_FILE_BYTES, Purpose};
use stowline_model::node::NodeFacts;
use stowline_wire::ecs::RegisterTaskDefinitionRequest;

use crate::options::TaskOptions;
use crate::terminal;

/// Returns a file's name for messages, and its bytes. `-` is standard input, and the AWS CLI's `file://`
/// prefix is understood. Reading stops one byte past the limit, which the loader then reports.
pub(crate) fn read(path: &Path) -> Result<(String, Vec<u8>)> {
    let path = path.to_str().and_then(|text| text.strip_prefix("file://")).map_or(path, Path::new);
    let name = if path == "-" { "standard input".to_owned() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let source: io::Result<Box<dyn Read>> = if path == "-" {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    source
        .and_then(|source| source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    Ok((name, bytes))
}

/// The flags of every command that reads a task definition.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "File")]
pub(crate) struct FileOptions {
    /// Fill ${NAME} and {{NAME}}. With NAME alone, the value comes from the environment. Repeat it for more.
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    var: Vec<(String, String)>,
    /// Set a CloudFormation parameter, or any name that only a deployed stack knows. Repeat it for more.
    #[arg(long, value_name = "NAME=VALUE", value_parser = parameter)]
    param: Vec<(String, String)>,
    /// Which task definition of a template: its logical id, the start of that, or its family.
    #[arg(long, value_name = "NAME")]
    resource: Option<String>,
    /// Give a container another image. Repeat it for more.
    #[arg(long, value_name = "CONTAINER=IMAGE", value_parser = image)]
    image: Vec<(String, String)>,
    #[command(flatten)]
    task: TaskOptions,
}

/// Parses `NAME=VALUE`, or the name of one of this process's variables.
pub(crate) fn assignment(text: &str) -> Result<(String, String), String> {
    match text.split_once('=').map(|(name, value)| (name.trim(), value)) {
        Some(("", _)) => Err("the name before = is missing".to_owned()),
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => match std::env::var(text) {
            Ok(value) => Ok((text.to_owned(), value)),
            Err(_) => Err("it has no =VALUE, and names no variable of the environment".to_owned()),
        },
    }
}

/// Parses an assignment, which may also be in the form that the AWS CLI's `create-stack` takes.
fn parameter(text: &str) -> Result<(String, String), String> {
    match text.strip_prefix("ParameterKey=").and_then(|rest| rest.split_once(",ParameterValue=")) {
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => assignment(text),
    }
}

fn image(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').map(|(container, image)| (container.trim(), image.trim()));
    let parts = parts.filter(|(container, image)| !container.is_empty() && !image.is_empty());
    let (container, image) = parts.ok_or("write the container's name first, as in web=nginx:1.27")?;
    Ok((container.to_owned(), image.to_owned()))
}

impl FileOptions {
    pub(crate) fn inputs(&self, purpose: Purpose) -> Inputs {
        Inputs {
            purpose,
            task: self.task.settings(),
            variables: self.var.iter().cloned().collect(),
            parameters: self.param.iter().cloned().collect(),
            resource: self.resource.clone(),
            images: self.image.iter().cloned().collect(),
            has_environment_file: false,
        }
    }
}

/// Loads the task definitions of a file and shows its findings on standard error.
pub(crate) fn check(path: &Path, inputs: &Inputs) -> Result<Checked> {
    let (name, bytes) = read(path)?;
    let mut checked = file::load(&name, &bytes, inputs);
    label_faults(&checked).iter().for_each(|fault| checked.add_error(fault));
    show(&checked);
    Ok(checked)
}

fn show(checked: &Checked) {
    let report = checked.render(terminal::stderr_has_colour());
    if !report.is_empty() {
        terminal::note(report.trim_end());
    }
}

/// Returns the faults in Traefik labels. A container's labels are not checked while they hold an unfilled
/// placeholder.
fn label_faults(checked: &Checked) -> Vec<String> {
    let definitions = checked
        .definitions
        .iter()
        .filter_map(|definition| definition.normalised.as_ref().or(definition.draft.as_ref()));
    let mut faults = Vec::new();
    for mut plan in definitions
        .filter_map(|definition| stowline_definition::plan(&definition.definition, None, &[], &[]).ok())
    {
        let is_open = |(name, value): (&String, &String)| {
            file::first_placeholder(name).or(file::first_placeholder(value)).is_some()
        };
        for container in
            plan.spec.containers.iter_mut().filter(|container| container.docker.labels.iter().any(is_open))
        {
            container.docker.labels.clear();
        }
        let refusals = stowline_feeds::refused_labels(&plan.spec);
        faults.extend(
            refusals
                .map(|refusal| format!("a deployment will fail, since Traefik cannot be offered {refusal}")),
        );
    }
    faults
}

/// Warns of inputs that no file used. A misspelt name would otherwise silently leave a default in force.
pub(crate) fn warn_of_unused(inputs: &Inputs, files: &[Checked]) {
    if files.is_empty() || files.iter().any(|file| file.definitions.is_empty()) {
        return;
    }
    for name in
        inputs.variables.keys().filter(|name| !files.iter().any(|file| file.used_variables.contains(*name)))
    {
        terminal::warning(&format!("--var {name} has no effect: there is no ${{{name}}} or {{{{{name}}}}}"));
    }
    for name in
        inputs.parameters.keys().filter(|name| !files.iter().any(|file| file.used_parameters.contains(*name)))
    {
        terminal::warning(&format!("--param {name} has no effect: no template declares or needs that name"));
    }
    let has_template =
        files.iter().flat_map(|file| &file.definitions).any(|definition| definition.resource.is_some());
    if inputs.resource.is_some() && !has_template {
        terminal::warning("--resource has no effect: it is for CloudFormation templates");
    }
}

pub(crate) struct Loaded {
    /// Only unfilled placeholders, or a role that `run` supplies, can keep the request from being
    /// [`registrable`].
    pub(crate) request: RegisterTaskDefinitionRequest,
    pub(crate) left_out: LeftOut,
}

/// Loads a file's only definition. It is an error if its task could not start here.
pub(crate) fn load(path: &Path, inputs: &Inputs) -> Result<Loaded> {
    let (name, bytes) = read(path)?;
    let mut checked = file::load(&name, &bytes, inputs);
    if checked.definitions.len() > 1 {
        let ids: Vec<_> =
            checked.definitions.iter().filter_map(|definition| definition.resource.as_deref()).collect();
        bail!("{name} holds {} task definitions; choose with --resource: {}", ids.len(), ids.join(", "));
    }
    show(&checked);
    if inputs.purpose == Purpose::Deploy {
        label_faults(&checked).iter().for_each(|fault| terminal::warning(&format!("{name}: {fault}")));
    }
    warn_of_unused(inputs, std::slice::from_ref(&checked));
    let definition = checked.definitions.pop().unwrap_or_default();
    let needs = definition.needs.join(", ");
    ensure!(needs.is_empty(), "{name} is a list of containers, whose task must supply {needs}");
    let request = definition.request().with_context(|| format!("{name} is not a valid task definition"))?;
    ensure!(!definition.is_refused, "{name} cannot run here as it is written");
    Ok(Loaded { request, left_out: definition.left_out })
}

/// Returns the definition if ECS would register it, even though `check` may find fault with it.
pub(crate) fn registrable(request: RegisterTaskDefinitionRequest) -> Result<Normalised> {
    stowline_definition::normalise(request).map_err(|broken| {
        let rules: Vec<_> = broken.iter().map(ToString::to_string).collect();
        anyhow!("the task definition cannot be registered as it is: {}", rules.join("\n"))
    })
}

pub(crate) fn fleet(path: &Path) -> Result<Vec<NodeFacts>> {
    let (name, bytes) = read(path)?;
    let value = file::read_value(&name, &bytes)
        .map_err(|report| anyhow!("{}", report.strip_prefix("error: ").unwrap_or(&report)))?;
    stowline_agent::simulate::parse_fleet(&value).context(name)
}
