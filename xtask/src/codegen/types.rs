//! Writes Rust types for the shapes that the served operations reach.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Write};

use anyhow::Result;
use heck::{ToSnakeCase, ToUpperCamelCase};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::NO_OUTPUT;

/// Some members have these names, which a field can have only as a raw identifier.
const KEYWORDS: [&str; 6] = ["loop", "match", "override", "return", "static", "type"];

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
        /// A document is any JSON value.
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
    /// A blob is kept as the base64 text that JSON carries.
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
                members.values().for_each(|member| self.reach(member_shape(member), reached))
            }
            Shape::List { member: inner, .. } | Shape::Map { value: inner, .. } => {
                self.reach(&inner.shape, reached)
            }
            _ => {}
        }
    }

    fn rust_type(&self, name: &str) -> String {
        match &self.shapes[name] {
            _ if name == NO_OUTPUT => "crate::Empty".into(),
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

    /// Returns the model's limits on a shape, as calls that build a `Limit`.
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
            Shape::Integer(range) | Shape::Long(range) => call("min", range.min) + &call("max", range.max),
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

    fn generate(&self, api: &str) -> Result<String> {
        let mut code = format!("{api}\noperations! {{\n");
        let (mut reached, mut in_requests) = (BTreeSet::new(), BTreeSet::new());
        for (name, Operation { input, output }) in &self.operations {
            self.reach(&input.shape, &mut reached);
            self.reach(&output.shape, &mut reached);
            self.reach(&input.shape, &mut in_requests);
            writeln!(
                code,
                "    {name:?} {} => {},",
                self.rust_type(&input.shape),
                self.rust_type(&output.shape)
            )?;
        }
        reached.remove(NO_OUTPUT);
        code += "}\n";
        code += &self.limits(&in_requests)?;
        for name in reached {
            let type_name = self.rust_type(name);
            match &self.shapes[name] {
                Shape::Structure { members, document: false } => {
                    writeln!(code, "\nstructure! {{ {type_name}")?;
                    for (member, shape) in members {
                        let field = member.to_snake_case();
                        let field = if KEYWORDS.contains(&&*field) { format!("r#{field}") } else { field };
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
        let mut head = String::new();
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

/// Returns a module's code. `api` is its declaration of the API.
pub(super) fn generate(model: &Value, api: &str) -> Result<String> {
    Model::deserialize(model)?.generate(api)
}
