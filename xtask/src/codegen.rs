//! Writes Rust types for the shapes that the served operations reach.
//!
//! Only names, types and enum values leave the model; its prose does not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use heck::{ToSnakeCase, ToUpperCamelCase};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::tools;

const OUTPUT: &str = "crates/wire/src/generated/ecs.rs";

/// Shapes cost compile time, so only these operations get theirs.
const SERVED: &str = "
    CreateCluster DeleteCluster DescribeClusters ListClusters UpdateCluster UpdateClusterSettings
    RegisterTaskDefinition DeregisterTaskDefinition DeleteTaskDefinitions DescribeTaskDefinition
    ListTaskDefinitions ListTaskDefinitionFamilies
    RunTask StartTask StopTask DescribeTasks ListTasks GetTaskProtection UpdateTaskProtection
    CreateService UpdateService DeleteService DescribeServices ListServices
    ListServiceDeployments DescribeServiceDeployments DescribeServiceRevisions StopServiceDeployment
    DeregisterContainerInstance DescribeContainerInstances ListContainerInstances UpdateContainerInstancesState
    PutAttributes DeleteAttributes ListAttributes
    TagResource UntagResource ListTagsForResource
    PutAccountSetting PutAccountSettingDefault DeleteAccountSetting ListAccountSettings";

const READ_MODEL: &str = "import botocore.loaders, json, sys; \
    json.dump(botocore.loaders.Loader().load_service_model('ecs', 'service-2'), sys.stdout)";

#[derive(Deserialize)]
struct Model {
    operations: BTreeMap<String, Operation>,
    shapes: BTreeMap<String, Shape>,
}

#[derive(Deserialize)]
struct Operation {
    input: Reference,
    output: Reference,
}

#[derive(Deserialize)]
struct Reference {
    shape: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Shape {
    /// A JSON map keeps the members in the model's order.
    Structure {
        members: Map<String, Value>,
        /// Any JSON value.
        #[serde(default)]
        document: bool,
    },
    List {
        member: Reference,
    },
    Map {
        value: Reference,
    },
    String {
        r#enum: Option<Vec<String>>,
    },
    Integer,
    Long,
    Double,
    Boolean,
    Timestamp,
}

fn member_shape(member: &Value) -> &str {
    member["shape"].as_str().unwrap_or_default()
}

impl Model {
    fn reach<'a>(&'a self, name: &'a str, reached: &mut BTreeSet<&'a str>) {
        if !reached.insert(name) {
            return;
        }
        match &self.shapes[name] {
            Shape::Structure { members, .. } => {
                members.values().for_each(|m| self.reach(member_shape(m), reached))
            }
            Shape::List { member: inner } | Shape::Map { value: inner } => self.reach(&inner.shape, reached),
            _ => {}
        }
    }

    fn rust_type(&self, name: &str) -> String {
        match &self.shapes[name] {
            Shape::Structure { document: true, .. } => "serde_json::Value".into(),
            Shape::Structure { .. } | Shape::String { r#enum: Some(_) } => name.to_upper_camel_case(),
            Shape::List { member } => format!("Vec<{}>", self.rust_type(&member.shape)),
            Shape::Map { value } => format!("BTreeMap<String, {}>", self.rust_type(&value.shape)),
            Shape::String { r#enum: None } => "String".into(),
            Shape::Integer => "i32".into(),
            Shape::Long => "i64".into(),
            Shape::Double => "f64".into(),
            Shape::Boolean => "bool".into(),
            Shape::Timestamp => "Timestamp".into(),
        }
    }

    fn generate(&self) -> Result<String> {
        let mut code = String::from("// Written by `cargo xtask codegen`. Do not edit.\n\n");
        code += "use std::collections::BTreeMap;\n\nuse crate::Timestamp;\n\n";
        code += "/// Every operation of the ECS API, served or not.\npub const OPERATIONS: &[&str] = &[\n";
        for name in self.operations.keys() {
            writeln!(code, "    {name:?},")?;
        }
        code += "];\n\n";
        let mut reached = BTreeSet::new();
        for name in SERVED.split_whitespace() {
            let Some(Operation { input, output }) = self.operations.get(name) else {
                bail!("the model has no operation {name}");
            };
            self.reach(&input.shape, &mut reached);
            self.reach(&output.shape, &mut reached);
            let (input, output) = (self.rust_type(&input.shape), self.rust_type(&output.shape));
            writeln!(code, "operation!(crate::ECS_PREFIX, {name:?}, {input}, {output});")?;
        }
        for name in reached {
            let type_name = self.rust_type(name);
            match &self.shapes[name] {
                Shape::Structure { members, document: false } => {
                    writeln!(code, "\nstructure! {{ {type_name}")?;
                    for (member, shape) in members {
                        let field = match member.to_snake_case().as_str() {
                            "type" => "r#type".to_owned(),
                            other => other.to_owned(),
                        };
                        writeln!(code, "    {member:?} {field}: {},", self.rust_type(member_shape(shape)))?;
                    }
                    code += "}\n";
                }
                Shape::String { r#enum: Some(values) } => {
                    writeln!(code, "\nenumeration! {{ {type_name}")?;
                    for value in values {
                        writeln!(code, "    {value:?} {},", value.to_upper_camel_case())?;
                    }
                    code += "}\n";
                }
                _ => {}
            }
        }
        Ok(code)
    }
}

pub(crate) fn run(check: bool) -> Result<()> {
    let python = tools::python_environment()?.join("python");
    let model: Model =
        serde_json::from_slice(&tools::output(Command::new(python).args(["-c", READ_MODEL]))?)?;
    let code = model.generate()?;
    let path = tools::workspace().join(OUTPUT);
    if check {
        ensure!(fs::read_to_string(&path)? == code, "{OUTPUT} is out of date: run `cargo xtask codegen`");
    } else {
        fs::write(&path, code)?;
    }
    Ok(())
}
