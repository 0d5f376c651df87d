//! Writes Rust types for the shapes that the served operations reach.
//!
//! Only names, types, limits and enum values leave the model; its prose does not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Write};
use std::fs;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use heck::{ToSnakeCase, ToUpperCamelCase};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::tools;

/// Each service's name in botocore, and the constant that holds its target prefix. Shapes cost compile
/// time, so only the operations that `crates/core/wire/operations` lists get theirs.
const SERVICES: [(&str, &str); 4] = [
    ("ecs", "ECS_PREFIX"),
    ("logs", "LOGS_PREFIX"),
    ("secretsmanager", "SECRETS_MANAGER_PREFIX"),
    ("ssm", "SSM_PREFIX"),
];

const READ_MODEL: &str = "import botocore.loaders, json, sys; \
    json.dump(botocore.loaders.Loader().load_service_model(sys.argv[1], 'service-2'), sys.stdout)";

#[derive(Deserialize)]
struct Model {
    operations: BTreeMap<String, Operation>,
    shapes: BTreeMap<String, Shape>,
}

#[derive(Deserialize)]
struct Operation {
    input: Option<Reference>,
    output: Option<Reference>,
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
        max: Option<u64>,
    },
    Map {
        key: Reference,
        value: Reference,
        max: Option<u64>,
    },
    String {
        r#enum: Option<Vec<String>>,
        max: Option<u64>,
    },
    Integer(Range),
    Long(Range),
    Float,
    Double,
    /// Kept as the base64 text that JSON carries.
    Blob {
        max: Option<u64>,
    },
    Boolean,
    Timestamp,
}

#[derive(Deserialize)]
struct Range {
    min: Option<i64>,
    max: Option<i64>,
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
            Shape::List { member: inner, .. } | Shape::Map { value: inner, .. } => {
                self.reach(&inner.shape, reached)
            }
            _ => {}
        }
    }

    fn rust_type(&self, name: &str) -> String {
        match &self.shapes[name] {
            Shape::Structure { document: true, .. } => "serde_json::Value".into(),
            Shape::Structure { .. } | Shape::String { r#enum: Some(_), .. } => name.to_upper_camel_case(),
            Shape::List { member, .. } => format!("Vec<{}>", self.rust_type(&member.shape)),
            Shape::Map { value, .. } => format!("BTreeMap<String, {}>", self.rust_type(&value.shape)),
            Shape::String { r#enum: None, .. } | Shape::Blob { .. } => "String".into(),
            Shape::Integer(_) => "i32".into(),
            Shape::Long(_) => "i64".into(),
            Shape::Float | Shape::Double => "f64".into(),
            Shape::Boolean => "bool".into(),
            Shape::Timestamp => "Timestamp".into(),
        }
    }

    /// The model's limits on a shape, as calls that build a `Limit`.
    fn limit(&self, name: &str) -> String {
        fn call(method: &str, value: Option<impl Display>) -> String {
            value.map(|value| format!(".{method}({value})")).unwrap_or_default()
        }
        match &self.shapes[name] {
            Shape::List { member, max } => call("items", *max) + &self.limit(&member.shape),
            Shape::Map { key, value, max } => {
                let key = if let Shape::String { max, .. } = self.shapes[&key.shape] { max } else { None };
                call("items", *max) + &call("key", key) + &self.limit(&value.shape)
            }
            Shape::String { r#enum: None, max } => call("text", *max),
            Shape::Blob { max } => call("text", max.map(|bytes| bytes.div_ceil(3) * 4)),
            Shape::Integer(range) | Shape::Long(range) => call("least", range.min) + &call("most", range.max),
            _ => String::new(),
        }
    }

    fn limits(&self, shapes: &BTreeSet<&str>) -> Result<String> {
        let mut code = String::from("\nlimits! {\n");
        for &name in shapes {
            let Shape::Structure { members, .. } = &self.shapes[name] else { continue };
            for (member, shape) in members {
                let limit = self.limit(member_shape(shape));
                if !limit.is_empty() {
                    writeln!(code, "    {} {member:?} {limit},", self.rust_type(name))?;
                }
            }
        }
        Ok(code + "}\n")
    }

    fn generate(&self, prefix: &str, served: &str) -> Result<String> {
        let mut code = String::from(
            "/// Every operation of the API, served or not.\npub const OPERATIONS: &[&str] = &[\n",
        );
        for name in self.operations.keys() {
            writeln!(code, "    {name:?},")?;
        }
        writeln!(code, "];\n\noperations! {{ {prefix}")?;
        let (mut reached, mut in_requests) = (BTreeSet::new(), BTreeSet::new());
        for name in served.split_whitespace() {
            let Some(Operation { input: Some(input), output }) = self.operations.get(name) else {
                bail!("the model has no operation {name}");
            };
            output.iter().chain([input]).for_each(|it| self.reach(&it.shape, &mut reached));
            self.reach(&input.shape, &mut in_requests);
            let input = self.rust_type(&input.shape);
            let output = output.as_ref().map_or("crate::Empty".to_owned(), |it| self.rust_type(&it.shape));
            writeln!(code, "    {name:?} {input} => {output},")?;
        }
        code += "}\n";
        code += &self.limits(&in_requests)?;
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
                Shape::String { r#enum: Some(values), .. } => {
                    writeln!(code, "\nenumeration! {{ {type_name}")?;
                    for value in values {
                        writeln!(code, "    {value:?} {},", value.to_upper_camel_case())?;
                    }
                    code += "}\n";
                }
                _ => {}
            }
        }
        let mut head = String::from("// Written by `cargo xtask codegen`. Do not edit.\n\n");
        for (used, import) in
            [("BTreeMap<", "std::collections::BTreeMap"), (": Timestamp,", "crate::Timestamp")]
        {
            if code.contains(used) {
                writeln!(head, "use {import};\n")?;
            }
        }
        Ok(head + &code)
    }
}

pub(crate) fn run(check: bool) -> Result<()> {
    let python = tools::botocore_environment()?.join("python");
    for (service, prefix) in SERVICES {
        let model = tools::output(Command::new(&python).args(["-c", READ_MODEL, service]))?;
        let wire = tools::workspace().join("crates/core/wire");
        let served = fs::read_to_string(wire.join(format!("operations/{service}.txt")))?;
        let code = serde_json::from_slice::<Model>(&model)?.generate(prefix, &served)?;
        let path = wire.join(format!("src/generated/{service}.rs"));
        // Writing what is already there would make every crate compile again.
        if fs::read_to_string(&path).ok().as_ref() != Some(&code) {
            ensure!(!check, "{} is out of date: run `cargo xtask codegen`", path.display());
            fs::write(&path, code)?;
        }
    }
    Ok(())
}
