//! Writes the table by which `wire`'s codecs convert an API's messages. Its `protocol/table.rs` describes the format.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

struct Builder<'a> {
    model: &'a Value,
    structures: BTreeMap<&'a str, Value>,
    has_text_timestamps: bool,
}

/// Leaves out the members that have the reader's default.
fn compact(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null() && *value != false);
    }
    object
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flat_map(Map::iter)
}

fn shape_name(reference: &Value) -> Result<&str> {
    reference["shape"].as_str().context("a reference names no shape")
}

impl<'a> Builder<'a> {
    fn structure(&mut self, name: &'a str) -> Result<()> {
        if self.structures.contains_key(name) {
            return Ok(());
        }
        // The placeholder ends the walk where a structure holds itself.
        self.structures.insert(name, Value::Null);
        let (shape, mut members) = (&self.model["shapes"][name], Vec::new());
        ensure!(shape["eventstream"] != true, "{name} is an event stream, for which there is no codec");
        for (name, reference) in entries(&shape["members"]) {
            let mut member = self.member(name, reference)?;
            if shape["payload"] == **name {
                member["location"] = "payload".into();
            }
            members.push(member);
        }
        self.structures.insert(name, compact(json!({"members": members, "union": shape["union"]})));
        Ok(())
    }

    fn member(&mut self, name: &str, reference: &'a Value) -> Result<Value> {
        let shape = &self.model["shapes"][shape_name(reference)?];
        // A trait may be on the member or on its shape, and the member's comes first.
        let setting = |name: &str| reference.get(name).unwrap_or(&shape[name]);
        let kind = match shape["type"].as_str().unwrap_or_default() {
            "string" if setting("jsonvalue") == true && setting("location") == "header" => {
                json!("jsonheader")
            }
            "integer" | "long" => json!("integer"),
            "float" | "double" => json!("float"),
            plain @ ("string" | "boolean" | "blob" | "timestamp") => json!(plain),
            "structure" if shape["document"] == true => json!("document"),
            "structure" => {
                self.structure(shape_name(reference)?)?;
                json!({"structure": reference["shape"]})
            }
            "list" => json!({"list": self.member("member", &shape["member"])?}),
            "map" => {
                json!({"map": [self.member("key", &shape["key"])?, self.member("value", &shape["value"])?]})
            }
            other => bail!("{name} has the type {other:?}, for which there is no codec"),
        };
        // The items of a flattened list stand in its place, under their own name if they have one.
        let item_name = shape["member"]["locationName"].as_str().filter(|_| setting("flattened") == true);
        let location_name = item_name.or(setting("locationName").as_str());
        let ec2_name = setting("queryName").as_str().map(str::to_owned).or_else(|| {
            let (first, rest) = location_name?.split_at_checked(1)?;
            Some(first.to_uppercase() + rest)
        });
        let time_format = setting("timestampFormat");
        self.has_text_timestamps |= time_format.is_string() && time_format != "unixTimestamp";
        let namespace = setting("xmlNamespace");
        let namespace = namespace["uri"].as_str().or(namespace.as_str()).map(|uri| {
            (namespace["prefix"].as_str().map_or("xmlns".to_owned(), |prefix| format!("xmlns:{prefix}")), uri)
        });
        Ok(compact(json!({
            "name": name,
            "kind": kind,
            "location_name": location_name,
            "ec2_name": ec2_name.filter(|_| self.model["metadata"]["protocol"] == "ec2"),
            "location": if setting("xmlAttribute") == true { json!("attribute") } else { setting("location").clone() },
            "time_format": time_format,
            "flattened": setting("flattened"),
            "namespace": namespace,
        })))
    }
}

/// Writes one line for each entry, so that a change of the model makes a readable difference.
fn section(name: &str, entries: &BTreeMap<&str, Value>) -> String {
    let lines = entries.iter().map(|(name, entry)| format!("\n{name:?}: {entry}"));
    format!("{name:?}: {{{}\n}}", Vec::from_iter(lines).join(","))
}

pub(super) struct Table {
    pub(super) json: String,
    /// Some timestamps are text even in JSON, so the JSON protocols need the table too.
    pub(super) has_text_timestamps: bool,
}

pub(super) fn generate(model: &Value) -> Result<Table> {
    let mut builder = Builder { model, structures: BTreeMap::new(), has_text_timestamps: false };
    let (mut operations, mut errors) = (BTreeMap::new(), BTreeMap::new());
    for (name, operation) in entries(&model["operations"]) {
        let entry = json!({
            "uri": operation["http"]["requestUri"],
            "status": operation["http"]["responseCode"].as_u64().unwrap_or(200),
            "input": builder.member("input", &operation["input"])?,
            "output": builder.member("output", &operation["output"])?,
            "result_wrapper": operation["output"]["resultWrapper"],
        });
        operations.insert(name.as_str(), compact(entry));
        for error in operation["errors"].as_array().into_iter().flatten() {
            let name = shape_name(error)?;
            builder.structure(name)?;
            let facts = &model["shapes"][name]["error"];
            errors.insert(name, compact(json!({"code": facts["code"], "status": facts["httpStatusCode"]})));
        }
    }
    let sections = [
        section("operations", &operations),
        section("errors", &errors),
        section("structures", &builder.structures),
    ];
    let (namespace, has_text_timestamps) = (&model["metadata"]["xmlNamespace"], builder.has_text_timestamps);
    let facts = format!("\"namespace\": {namespace}, \"has_text_timestamps\": {has_text_timestamps}");
    Ok(Table { json: format!("{{{facts},\n{}}}\n", sections.join(",\n")), has_text_timestamps })
}
