//! Writes `crates/core/wire/src/generated` from the models of the pinned botocore.
//!
//! Only names, types, limits and other facts leave a model, and none of its prose. Rust types cost compile time, so
//! only the operations that `crates/core/wire/operations/SERVICE.txt` lists get theirs.

mod catalogue;
mod table;
mod types;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use heck::ToSnakeCase;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::tools;

const HEADER: &str = "// Written by `cargo xtask codegen`. Do not edit.\n\n";
const READ_MODELS: &str = include_str!("read_models.py");
/// This structure stands for the output of an operation that has none. No model has a shape of this name.
const NO_OUTPUT: &str = "NoOutput.";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    api_version: String,
    endpoint_prefix: String,
    signing_name: Option<String>,
    target_prefix: Option<String>,
    json_version: Option<String>,
    protocol: String,
    protocols: Option<Vec<String>>,
    service_id: String,
}

impl Metadata {
    fn signing_name(&self) -> &str {
        self.signing_name.as_ref().unwrap_or(&self.endpoint_prefix)
    }

    /// Returns the variants of `wire`'s `Protocol` that the service speaks.
    fn protocols(&self) -> Result<Vec<&'static str>> {
        let variant = |name: &String| {
            Ok(match name.as_str() {
                "json" if self.json_version.as_deref() == Some("1.0") => "Json1_0",
                "json" => "Json1_1",
                "query" => "Query",
                "ec2" => "Ec2",
                "smithy-rpc-v2-cbor" => "Cbor",
                "rest-json" => "RestJson",
                "rest-xml" if self.service_id == "S3" => "S3",
                "rest-xml" => "RestXml",
                other => bail!("{} speaks {other}, for which there is no codec", self.service_id),
            })
        };
        self.protocols
            .as_deref()
            .unwrap_or(std::slice::from_ref(&self.protocol))
            .iter()
            .map(variant)
            .collect()
    }
}

/// Drops the operations that are not served, and gives each other one an input and an output.
fn narrow(model: &mut Value, served: &[&str]) -> Result<()> {
    let mut operations = serde_json::Map::new();
    for &name in served {
        let mut operation = model["operations"][name].take();
        ensure!(operation.is_object(), "the model has no operation {name}, or the list has it twice");
        for (side, shape) in [("input", format!("{name}Request")), ("output", NO_OUTPUT.to_owned())] {
            if operation[side].is_null() {
                model["shapes"][&shape] = json!({"type": "structure", "members": {}});
                operation[side] = json!({"shape": shape});
            }
        }
        operations.insert(name.to_owned(), operation);
    }
    model["operations"] = operations.into();
    Ok(())
}

/// Returns the files of one served API, by their names in the generated directory.
fn service_files(service: &str, model: &Value) -> Result<Vec<(String, String)>> {
    let (module, metadata) = (service.to_snake_case(), Metadata::deserialize(&model["metadata"])?);
    let protocols = metadata.protocols()?;
    let (mut files, table) = (Vec::new(), table::generate(model)?);
    // The JSON protocols carry the handlers' own form, so they need no table.
    let table = if protocols.iter().all(|protocol| protocol.starts_with("Json")) && !table.has_text_timestamps
    {
        String::new()
    } else {
        files.push((format!("{module}.json"), table.json));
        format!(" \"{module}.json\"")
    };
    let api = format!(
        "api! {{ {service:?} {:?} {:?} [{}]{table} }}\n",
        metadata.signing_name(),
        metadata.target_prefix.as_deref().unwrap_or_default(),
        protocols.join(" "),
    );
    files.push((format!("{module}.rs"), HEADER.to_owned() + &types::generate(model, &api)?));
    Ok(files)
}

fn served_lists(directory: &Path) -> Result<BTreeMap<String, String>> {
    let mut lists = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let service = path.file_stem().context("a list has a name")?.to_string_lossy().into_owned();
        lists.insert(service, fs::read_to_string(&path)?);
    }
    Ok(lists)
}

pub(crate) fn run(check: bool) -> Result<()> {
    #[derive(Deserialize)]
    struct Models {
        served: BTreeMap<String, Value>,
        all: BTreeMap<String, catalogue::Summary>,
    }

    let wire = tools::workspace().join("crates/core/wire");
    let lists = served_lists(&wire.join("operations"))?;
    let mut python = Command::new(tools::botocore_environment()?.join("python"));
    let models: Models =
        serde_json::from_slice(&tools::output(python.args(["-c", READ_MODELS]).args(lists.keys()))?)?;

    let mut files = BTreeMap::from([("catalogue.txt".to_owned(), catalogue::generate(&models.all)?)]);
    let (mut modules, mut apis) = (HEADER.to_owned(), String::new());
    for (service, mut model) in models.served {
        let served: Vec<_> = lists[&service].split_whitespace().collect();
        let generated = narrow(&mut model, &served).and_then(|()| service_files(&service, &model));
        files.extend(generated.with_context(|| format!("cannot generate {service}"))?);
        writeln!(modules, "pub mod {};", service.to_snake_case())?;
        writeln!(apis, "    &{}::API,", service.to_snake_case())?;
    }
    writeln!(
        modules,
        "\n/// These are the APIs of AWS that are served.\npub const APIS: &[&crate::Api] = &[\n{apis}];"
    )?;
    files.insert("mod.rs".to_owned(), modules);

    let directory = wire.join("src/generated");
    for entry in fs::read_dir(&directory)? {
        let entry = entry?;
        if !files.contains_key(&*entry.file_name().to_string_lossy()) {
            ensure!(!check, "{} is left over: run `cargo xtask codegen`", entry.path().display());
            fs::remove_file(entry.path())?;
        }
    }
    for (name, text) in files {
        let path = directory.join(name);
        // Writing what is already there would make every crate compile again.
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            ensure!(!check, "{} is out of date: run `cargo xtask codegen`", path.display());
            fs::write(&path, text)?;
        }
    }
    Ok(())
}

/// Prints the table for all the operations of the model on standard input, as `run` would write it.
pub(crate) fn print_table() -> Result<()> {
    let mut model: Value = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let names: Vec<_> =
        model["operations"].as_object().context("the input is no model")?.keys().cloned().collect();
    narrow(&mut model, &Vec::from_iter(names.iter().map(String::as_str)))?;
    print!("{}", table::generate(&model)?.json);
    Ok(())
}
