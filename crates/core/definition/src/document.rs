//! Writes and reads a registered definition as the JSON document in which it is stored.

use stowline_model::record::Document;
use stowline_wire::ecs::TaskDefinition;

pub fn write(definition: &TaskDefinition) -> serde_json::Result<Document> {
    Ok(Document(serde_json::to_string(definition)?.into()))
}

pub fn read(json: &str) -> serde_json::Result<TaskDefinition> {
    serde_json::from_str(json)
}
