//! Writes the catalogue of every service. `wire`'s module `catalogue` reads it, and describes its format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Metadata;

#[derive(Deserialize)]
pub(super) struct Summary {
    metadata: Metadata,
    operations: BTreeMap<String, Operation>,
    /// The endpoint rules may make a client sign for a name other than the model's.
    signing_names: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    method: String,
    request_uri: String,
    deprecated: bool,
    /// Each required member has its location and its name there.
    required: Vec<(String, String)>,
}

impl Operation {
    /// Returns the method and the path. The labels lose their names, which say nothing about a request.
    fn route(&self) -> String {
        let path = self.request_uri.split('?').next().unwrap_or_default();
        let segments = path.split('/').map(|segment| match segment.starts_with('{') {
            true if segment.ends_with("+}") => "{+}",
            true => "{}",
            false => segment,
        });
        format!("{} {}", self.method, Vec::from_iter(segments).join("/"))
    }

    fn required_in(&self, location: &str) -> impl Iterator<Item = &str> {
        self.required.iter().filter(move |(own, _)| own == location).map(|(_, name)| name.as_str())
    }
}

pub(super) fn generate(services: &BTreeMap<String, Summary>) -> Result<String> {
    let mut sharing = BTreeMap::<_, usize>::new();
    for service in services.values() {
        for operation in service.operations.values() {
            *sharing.entry((service.metadata.signing_name(), operation.route())).or_default() += 1;
        }
    }

    let mut paragraphs = BTreeSet::new();
    for (name, Summary { metadata, operations, signing_names }) in services {
        let (signing_name, protocols) = (metadata.signing_name(), metadata.protocols()?.join(","));
        let mut text = format!("{name} {protocols} {}", metadata.api_version);
        text.extend(metadata.target_prefix.iter().map(|prefix| format!(" {prefix}")));
        // Of two operations that no request tells apart, the reader takes the first.
        let mut operations = Vec::from_iter(operations);
        operations.sort_by_key(|(_, operation)| operation.deprecated);
        for (name, operation) in operations {
            write!(text, "\n{name}")?;
            if !metadata.protocol.starts_with("rest-") {
                continue;
            }
            let route = operation.route();
            let mut query = Vec::from_iter(operation.request_uri.split_once('?').map(|(_, query)| query));
            let mut headers = Vec::new();
            if sharing[&(signing_name, route.clone())] > 1 {
                query.extend(operation.required_in("querystring"));
                headers
                    .extend(operation.required_in("header").map(|name| format!(" {}", name.to_lowercase())));
            }
            let separator = if query.is_empty() { "" } else { "?" };
            write!(text, " {route}{separator}{}{}", query.join("&"), headers.concat())?;
        }
        ensure!(
            text.is_ascii(),
            "{name} has a name that is not ASCII, so the catalogue could not be searched by bytes"
        );
        for signing_name in signing_names.iter().map(String::as_str).chain([signing_name]) {
            paragraphs.insert(format!("{signing_name} {text}\n"));
        }
    }
    Ok(Vec::from_iter(paragraphs).join("\n"))
}
