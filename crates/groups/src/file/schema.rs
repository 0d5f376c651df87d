//! A group file as it is written. Everything is optional here, so that a missing member gets a helpful
//! message.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use stowline_model::attribute::Attributes;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct File<Settings: Default> {
    pub(super) name: Option<String>,
    pub(super) cluster: Option<String>,
    pub(super) os: Option<String>,
    pub(super) minimum: Option<i32>,
    pub(super) maximum: Option<i32>,
    pub(super) node: Node,
    pub(super) bootstrap: Bootstrap,
    pub(super) timeouts: Timeouts,
    pub(super) driver: Driver<Settings>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Node {
    pub(super) cpu: Option<i32>,
    pub(super) memory: Option<i32>,
    pub(super) gpus: Option<i32>,
    pub(super) architecture: Option<String>,
    pub(super) os_family: Option<String>,
    #[serde(deserialize_with = "attributes")]
    pub(super) attributes: Attributes,
    #[serde(deserialize_with = "one_or_more")]
    pub(super) logging_drivers: Vec<String>,
    pub(super) image_pull_behavior: Option<String>,
    pub(super) allow_host_processes: bool,
    pub(super) block_instance_metadata: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Bootstrap {
    pub(super) format: Option<String>,
    pub(super) platform: Option<String>,
    pub(super) persist: bool,
    pub(super) server: Option<String>,
    pub(super) program_url: Option<String>,
    pub(super) program_sha256: Option<String>,
    #[serde(deserialize_with = "one_or_more")]
    pub(super) before: Vec<String>,
    #[serde(deserialize_with = "one_or_more")]
    pub(super) after: Vec<String>,
    #[serde(deserialize_with = "one_or_more")]
    pub(super) skip: Vec<String>,
    pub(super) replace: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Timeouts {
    pub(super) join: Option<String>,
    pub(super) idle: Option<String>,
    pub(super) provisioning: Option<String>,
    pub(super) verify: Option<String>,
    pub(super) driver: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Driver<Settings: Default> {
    pub(super) name: Option<String>,
    pub(super) settings: Settings,
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    struct Texts;
    impl<'de> Visitor<'de> for Texts {
        type Value = Vec<String>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("text, or a list of texts")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
            Ok(vec![text.to_owned()])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(items))
        }
    }
    deserializer.deserialize_any(Texts)
}

/// Reads the attributes. An ordinary map would silently drop an entry with no value.
fn attributes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Attributes, D::Error> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = Attributes;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object of names and values")
        }

        fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Attributes, A::Error> {
            Attributes::deserialize(MapAccessDeserializer::new(entries))
        }
    }
    deserializer.deserialize_any(Entries)
}
