//! What a server and a driver say to each other: a verb as the one argument, a request on standard
//! input and a reply on standard output. Either side skips members that it does not know.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stowline_model::attribute::Attributes;
use stowline_model::platform::OsType;
use stowline_model::resources::{CpuUnits, Mebibytes};

/// The protocol's version rises only for a change that an older driver would get wrong.
pub const VERSION: u32 = 1;
const MAX_ID_BYTES: usize = 255;

#[derive(Clone, Serialize, Deserialize)]
pub struct Request<Details, Settings = Value> {
    pub version: u32,
    /// The store's id, which with `group` identifies a machine's owner. Several servers may share one
    /// account.
    pub store: String,
    pub group: String,
    pub cluster: String,
    pub settings: Settings,
    #[serde(flatten)]
    pub details: Details,
}

pub trait Verb: Serialize + DeserializeOwned {
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned;

    /// Finds what is wrong with a reply that has the right shape.
    fn check(reply: &Self::Reply) -> Result<(), String>;
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    /// A second launch with the same token must give the same machine.
    pub client_token: String,
    /// The user data, which holds a join token.
    pub user_data: String,
    pub node: Node,
}

/// What the machine must be.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub os: OsType,
    pub os_family: String,
    pub architecture: String,
    pub cpu: CpuUnits,
    pub memory: Mebibytes,
    pub gpus: u32,
    pub attributes: Attributes,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launched {
    pub id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List {}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listed {
    pub machines: Vec<Machine>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub id: String,
    pub client_token: String,
    /// Why the machine has stopped, if it has. It still exists, so it must be terminated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terminate {
    pub id: String,
}

/// The reply to `terminate`. A driver may also print nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terminated {}

/// Checks that an id is one plain word, since ids end up in events and in the arguments of a driver's own
/// tools.
fn check_word(what: &str, text: &str) -> Result<(), String> {
    let plain = text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with('-');
    if plain && (1..=MAX_ID_BYTES).contains(&text.len()) {
        Ok(())
    } else {
        Err(format!("{what} must be 1 to {MAX_ID_BYTES} ASCII characters, with no space and no hyphen first"))
    }
}

impl Verb for Launch {
    const NAME: &str = "launch";
    type Reply = Launched;

    fn check(reply: &Launched) -> Result<(), String> {
        check_word("`id`", &reply.id)
    }
}

impl Verb for List {
    const NAME: &str = "list";
    type Reply = Listed;

    fn check(reply: &Listed) -> Result<(), String> {
        reply.machines.iter().try_for_each(|machine| {
            check_word("`id`", &machine.id).and(check_word("`clientToken`", &machine.client_token))
        })
    }
}

impl Verb for Terminate {
    const NAME: &str = "terminate";
    type Reply = Terminated;

    fn check(_: &Terminated) -> Result<(), String> {
        Ok(())
    }
}
