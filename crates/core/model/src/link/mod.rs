//! The agent link: JSON text messages on a WebSocket that the agent dials.
//!
//! The agent sends `Hello`. The server answers `Refused` and closes, or `Welcome` and then the
//! complete desired set, and from there on only changes. After `Welcome` the agent reports every
//! task that has not been released, and from there on only changes. Either side may drop the
//! connection at any time, since the next one starts from the whole truth again. Both sides skip
//! message types that they do not know.
//!
//! The link also carries a [`NodeState`] to the agent, and [`Sample`]s to the server.

mod node_state;
mod sample;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::node_state::{
    InstanceDetails, MAX_KEYS_PER_UPDATE, NodeState, StateEntry, StateKey, StateKind, StateUpdate, VersionGap,
};
pub use self::sample::{MAX_SAMPLES_PER_MESSAGE, Sample, Subject};
use crate::id::{InstanceId, StoreIdentity, TaskId};
use crate::is_default;
use crate::node::{NodeFacts, NodeHealth};
use crate::observation::{Stop, TaskReport};
use crate::spec::TaskSpec;
use crate::time::Timestamp;

pub const PROTOCOL_VERSION: u32 = 1;
pub const LINK_PATH: &str = "/agent/link";
/// The agent appends `/` and the ticket of a [`ServerMessage::OpenLogs`] to this path.
pub const STREAM_PATH: &str = "/agent/stream";

/// The largest message that an agent may send.
pub const MAX_AGENT_MESSAGE_BYTES: usize = 1 << 20;
/// An agent splits its reports to stay below this, as the server keeps a buffer for each link's largest.
pub const USUAL_AGENT_MESSAGE_BYTES: usize = 2048;
/// The largest message that an agent accepts.
pub const MAX_SERVER_MESSAGE_BYTES: usize = 64 << 20;
/// The most stranded tasks in one message, which then fits its limit even with the longest names.
pub const MAX_STRANDED: usize = 1000;
/// A side that has heard nothing for this many heartbeats drops the connection.
pub const MISSED_HEARTBEATS: u32 = 3;
pub const LONGEST_HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum AgentMessage {
    Hello(Box<Hello>),
    Reports {
        reports: Vec<TaskReport>,
    },
    /// The agent lists all of its stranded tasks, up to [`MAX_STRANDED`], after each complete set and
    /// whenever they change. The server places no stateful task on the node of an agent with a session until
    /// it has had such a list, even an empty one.
    Stranded {
        tasks: Vec<StrandedTask>,
    },
    /// The node's health replaces what `Hello` or the last such message gave.
    Health(NodeHealth),
    Samples {
        samples: Vec<Sample>,
    },
    /// The agent asks for its node to be deregistered. The server closes the link once that is committed.
    Leave,
    #[serde(other)]
    Unknown,
}

/// A task that runs on a node although the store does not know it, and that runs on until a [`StopOrder`] names it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StrandedTask {
    pub task: TaskId,
    /// The task's `FAMILY:REVISION`, as numbered before the restore. A simulated node does not keep it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    /// The node's credential: a secret of 32 to 128 characters that the agent made and saved before
    /// it first dialled. The same key is always the same node.
    pub key: String,
    /// The join token, which the server reads only when the key is new to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The cluster that the agent was configured for, if any. Another one is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// The id of the store that this node joined, once it has. Another one is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store: Option<String>,
    /// The position of the last [`Desired`] that this node acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<StorePosition>,
    /// A random number that lasts as long as the agent's process. It tells an agent that dials again from
    /// another agent that has a copy of its key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: NodeHealth,
    /// The kinds of [`NodeState`] that the agent wants. It is sent no others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subscriptions: BTreeSet<StateKind>,
    pub facts: NodeFacts,
}

/// A point in a store's history. A store that does not contain a point which an agent has seen has gone back
/// in time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StorePosition {
    /// The term differs each time that a server loads the store, since a store that went back counts the same
    /// commits again.
    pub term: u64,
    /// The commit number rises with each commit that agents are told of.
    pub commit: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ServerMessage {
    Welcome(Welcome),
    Refused(Refusal),
    Desired(Desired),
    State(StateUpdate),
    /// The server asks the agent to dial [`STREAM_PATH`] and send the task's output there as [`LogFrame`]s,
    /// from its beginning until every container has stopped, and then to close that connection.
    OpenLogs {
        ticket: String,
        task: TaskId,
    },
    /// The server asks the agent to dial [`STREAM_PATH`], where it is told what to run in one of the task's
    /// containers.
    OpenExec {
        ticket: String,
        task: TaskId,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub protocol: u32,
    pub store: StoreIdentity,
    pub instance: InstanceId,
    pub cluster: String,
    pub region: String,
    /// A task's ARN is this followed by its id.
    pub task_arn_prefix: String,
    /// The agent sends a WebSocket ping this often, and the server answers each.
    pub heartbeat_milliseconds: u64,
    /// The epoch rises with each change of leader, within one store incarnation. An agent refuses an older
    /// one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub epoch: u64,
    /// The store lacks the position that the agent has seen. The agent accepts the epoch whatever it is, and
    /// strands for good the running tasks that the complete set leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rewound: bool,
}

impl Welcome {
    pub fn heartbeat(&self) -> Duration {
        Duration::from_millis(self.heartbeat_milliseconds)
    }
}

/// The server's reason for turning an agent away. Dialling again with the same `Hello` would be refused
/// again, unless the code is `Unavailable` or `InUse`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub code: RefusalCode,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalCode {
    /// The key is new, and the token is missing or not valid.
    Token,
    /// The node was deregistered, which revoked its key.
    Deregistered,
    /// The node joined another store. It keeps its tasks running until an operator decides.
    OtherStore,
    /// Another connection presented the same key. This refusal may also arrive after `Welcome`, as may
    /// `Deregistered`.
    Displaced,
    /// An agent of another session is connected with this key. If that is this node's own dead predecessor,
    /// the server drops its link within [`MISSED_HEARTBEATS`] of at most [`LONGEST_HEARTBEAT`].
    InUse,
    /// The server cannot take the node now.
    Unavailable,
    /// The protocol version, the cluster or the facts are not acceptable.
    #[serde(other)]
    Invalid,
}

/// A task is in its node's desired set from placement until the server has committed its end.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Desired {
    /// The generation rises within one connection. A message that is not newer than the last is dropped.
    pub generation: u64,
    /// `run` and `stop` are the whole set, so any other task counts as released.
    pub complete: bool,
    /// The agent saves this no later than the orders themselves, and returns it as [`Hello::seen`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<StorePosition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub run: Vec<RunOrder>,
    /// A task that the agent has never heard of is reported stopped at once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<StopOrder>,
    /// The server has recorded these as stopped and wants no more reports. One that still runs is a
    /// leftover from when the node was given up as lost, and the agent stops it. The exception is a
    /// task that was assigned under another store incarnation, which the agent leaves running.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub release: Vec<TaskId>,
    /// The tasks of `run` that come from a store that went back in time. If the agent does not have one of
    /// them, that task has ended since, so it is reported stopped and never started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restored: Vec<TaskId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunOrder {
    pub spec: Arc<TaskSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Origin,
    pub tasks: Vec<TaskId>,
}

/// The service and the launch type that a task's metadata shows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    #[serde(skip_serializing_if = "is_default")]
    pub service: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub launch_type: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopOrder {
    pub task: TaskId,
    pub stop: Stop,
}

/// One text message on a log connection.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum LogFrame {
    Lines {
        container: String,
        lines: Vec<LogLine>,
    },
    /// The container has stopped for good, or will never start, and all its lines have been sent.
    /// `problem` says why its output could not be read, if so.
    End {
        container: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        problem: Option<String>,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    pub at: Timestamp,
    pub stream: OutputStream,
    /// The line's text, without its line ending. Invalid UTF-8 is replaced, and a line is split at 256 KiB.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputStream {
    Stdout,
    Stderr,
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_older_agent_subscribes_to_nothing_and_a_newer_one_may_name_unknown_kinds() {
        let mut hello = json!({"protocol": 1, "key": "", "facts": NodeFacts::default()});
        assert_eq!(from_value::<Hello>(hello.clone()).unwrap().subscriptions, BTreeSet::new());
        hello["subscriptions"] = json!(["task_tags", "from_the_future"]);
        assert_eq!(
            from_value::<Hello>(hello).unwrap().subscriptions,
            [StateKind::TaskTags, StateKind::Unknown].into()
        );
        let message = json!({"type": "samples", "samples": [{"kind": "from_the_future", "value": 1}]});
        assert_eq!(
            from_value::<AgentMessage>(message).unwrap(),
            AgentMessage::Samples { samples: vec![Sample::Unknown] }
        );
    }

    #[test]
    fn a_message_full_of_samples_has_the_usual_size() {
        let progress =
            crate::pull::PullProgress { done_bytes: 1 << 39, total_bytes: 1 << 39, queued_layers: 127 };
        let sample = Sample::Pull { task: TaskId::new(u64::MAX, u64::MAX), container: 9, progress };
        let message = AgentMessage::Samples { samples: vec![sample; MAX_SAMPLES_PER_MESSAGE] };
        assert!(serde_json::to_string(&message).unwrap().len() <= USUAL_AGENT_MESSAGE_BYTES);
    }
}
