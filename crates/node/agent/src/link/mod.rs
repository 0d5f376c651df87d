//! Keeps one node connected to the server. Real and simulated nodes differ only in their [`Node`].

mod endpoint;
mod introduction;

use std::pin::pin;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use stowline_lifecycle::roster::NewestLeader;
use stowline_model::id::TaskId;
use stowline_model::link::{
    AgentMessage, Hello, MISSED_HEARTBEATS, Refusal, RefusalCode, ServerMessage, StorePosition, StrandedTask,
    Welcome,
};
use stowline_model::node::NodeHealth;
use tokio::sync::Semaphore;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_tungstenite::tungstenite::{self, Message};

pub(crate) use self::endpoint::{Caller, Endpoint, Socket, kept_ca};
pub(crate) use self::introduction::{Greeted, Rival, hello_as, introduce, session};
use crate::roster::{Order, Roster};
use crate::{Error, host};

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Only an operator can cure a node that has met another store, or a certificate that it cannot trust.
const OPERATOR_PAUSE: Duration = Duration::from_secs(60);

pub(crate) trait Node: Send {
    /// `None` ends the link without dialling.
    fn hello(&mut self) -> Option<Hello>;
    /// Connects the roster too.
    fn welcomed(&mut self, welcome: Welcome) -> impl Future<Output = Result<(), Error>> + Send;
    /// Hears of each failed or lost connection, counted from the last one that lasted. An error
    /// ends the link.
    fn disconnected(&mut self, cause: Error, failures: u32) -> Result<(), Error>;
    fn roster(&mut self) -> &mut Roster;
    /// Comes before the orders that were given at this position.
    fn saw(&mut self, position: StorePosition);
    /// The node's health, if it is not what the server was last told.
    fn poll_health(&mut self) -> Option<NodeHealth> {
        None
    }
    fn carry_out(&mut self, order: Order);
    fn describe(&self, stranded: TaskId) -> StrandedTask;
    fn open_logs(&mut self, ticket: String, task: TaskId);
    fn open_exec(&mut self, ticket: String, task: TaskId);
    /// Waits until something has changed on the node. It must be safe to cancel.
    fn changed(&mut self) -> impl Future<Output = Result<(), Error>> + Send;
    fn wish(&self) -> Wish;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wish {
    Stay,
    /// Its facts have changed, and only a `Hello` carries them.
    Redial,
    Leave,
}

/// Why a connection is over.
enum End {
    Undialled(Error),
    Broken(String),
    Refused(Refusal),
    Redial,
    Left,
    Failed(Error),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<tungstenite::Error> for End {
    fn from(error: tungstenite::Error) -> Self {
        Self::Broken(error.to_string())
    }
}

/// Runs until the node has left, or cannot go on. `dials` bounds the greetings under way. `greeted` is a
/// connection that the node already has.
pub(crate) async fn maintain(
    node: &mut impl Node,
    endpoint: &Endpoint,
    dials: &Semaphore,
    mut greeted: Option<Box<(Socket, Welcome)>>,
) -> Result<(), Error> {
    let (mut failures, mut newest) = (0, NewestLeader::default());
    let mut displaced_at = None::<Instant>;
    loop {
        let greeting = match greeted.take() {
            Some(greeted) => Ok(*greeted),
            None => {
                let _permit = dials.acquire().await;
                let Some(hello) = node.hello() else { return Ok(()) };
                // Boxed, so that the handshake's large state is not part of every idle connection.
                meanwhile(node, Box::pin(greet(endpoint, hello))).await?
            }
        };
        let end = match greeting {
            Ok((_, welcome)) if !newest.admits(&welcome) => End::Broken(format!(
                "it leads in epoch {}, and this node has heard from epoch {}",
                welcome.epoch, newest.epoch
            )),
            Ok((socket, welcome)) => {
                let since = Instant::now();
                let Err(end) = converse(node, socket, welcome).await;
                // A server that welcomes and then drops at once must not be dialled at full speed.
                if since.elapsed() >= LONGEST_PAUSE {
                    failures = 0;
                }
                end
            }
            Err(end) => end,
        };
        let (cause, longest) = match end {
            End::Left => return Ok(()),
            End::Redial => continue,
            End::Failed(error) => return Err(error),
            End::Undialled(error) if error.needs_operator() => (error, OPERATOR_PAUSE),
            End::Undialled(error) => (error, pause(failures)),
            End::Broken(problem) => (endpoint.unreachable(problem), pause(failures)),
            End::Refused(refusal) => match refusal.code {
                RefusalCode::Unavailable | RefusalCode::InUse => (Error::Refused(refusal), pause(failures)),
                RefusalCode::OtherStore => (Error::Refused(refusal), OPERATOR_PAUSE),
                // Its own late greeting can displace a node once. A twin does so again, and then the older gives way.
                RefusalCode::Displaced
                    if displaced_at
                        .replace(Instant::now())
                        .is_none_or(|at| at.elapsed() > OPERATOR_PAUSE) =>
                {
                    (Error::Refused(refusal), pause(failures))
                }
                RefusalCode::Deregistered if node.wish() == Wish::Leave => return Ok(()),
                RefusalCode::Deregistered
                | RefusalCode::Token
                | RefusalCode::Displaced
                | RefusalCode::Invalid => {
                    return Err(Error::Refused(refusal));
                }
            },
        };
        failures = failures.saturating_add(1);
        node.disconnected(cause, failures)?;
        meanwhile(node, sleep(jittered(longest))).await?;
    }
}

/// Before jitter, which takes off up to half.
fn pause(failures: u32) -> Duration {
    FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_PAUSE)
}

fn jittered(longest: Duration) -> Duration {
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Lets the node take in its changes while there is no connection.
async fn meanwhile<T>(node: &mut impl Node, work: impl Future<Output = T>) -> Result<T, Error> {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            result = &mut work => return Ok(result),
            change = node.changed() => change?,
        }
    }
}

async fn greet(endpoint: &Endpoint, hello: Hello) -> Result<(Socket, Welcome), End> {
    let greeting = timeout(GREETING_TIMEOUT, await_welcome(endpoint, hello)).await;
    greeting.unwrap_or_else(|_| Err(End::Broken("it did not answer".to_owned())))
}

async fn await_welcome(endpoint: &Endpoint, mut hello: Hello) -> Result<(Socket, Welcome), End> {
    let mut socket = endpoint.dial_link().await.map_err(End::Undialled)?;
    hello.facts.address = hello.facts.address.or_else(|| endpoint::own_address(&socket));
    socket.send(encode(&AgentMessage::Hello(Box::new(hello)))?).await?;
    loop {
        if let ServerMessage::Welcome(welcome) = decode(socket.next().await)? {
            return Ok((socket, welcome));
        }
    }
}

/// Reads while it writes, so that two sides with much to say cannot block each other.
async fn converse(
    node: &mut impl Node,
    socket: Socket,
    welcome: Welcome,
) -> Result<std::convert::Infallible, End> {
    let heartbeat = welcome.heartbeat().clamp(Duration::from_millis(10), Duration::from_secs(3600));
    node.welcomed(welcome).await?;
    let (mut sink, mut stream) = socket.split();
    let mut beats = interval_at(Instant::now() + heartbeat, heartbeat);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut unanswered, mut ping_due, mut writing, mut leaving) = (0, false, false, false);
    loop {
        if !writing {
            let next = match node.wish() {
                Wish::Redial => return Err(End::Redial),
                Wish::Leave if !std::mem::replace(&mut leaving, true) => Some(encode(&AgentMessage::Leave)?),
                _ if std::mem::take(&mut ping_due) => Some(Message::Ping(Default::default())),
                _ => news(node).as_ref().map(encode).transpose()?,
            };
            if let Some(message) = next {
                sink.feed(message).await?;
                writing = true;
            }
        }
        tokio::select! {
            // Reading comes first, so that a refusal is not hidden by the failed write after it.
            biased;
            frame = stream.next() => {
                unanswered = 0;
                if leaving && matches!(frame, Some(Ok(Message::Close(_)))) {
                    return Err(End::Left);
                }
                receive(node, decode(frame)?);
            }
            written = sink.flush(), if writing => {
                written?;
                writing = false;
            }
            _ = beats.tick() => {
                if unanswered >= MISSED_HEARTBEATS {
                    return Err(End::Broken(format!("it missed {MISSED_HEARTBEATS} heartbeats")));
                }
                unanswered += 1;
                ping_due = true;
            }
            change = node.changed() => change?,
        }
    }
}

fn news(node: &mut impl Node) -> Option<AgentMessage> {
    if let Some(health) = node.poll_health() {
        return Some(AgentMessage::Health(health));
    }
    if let Some(tasks) = node.roster().poll_stranded() {
        return Some(AgentMessage::Stranded {
            tasks: tasks.into_iter().map(|it| node.describe(it)).collect(),
        });
    }
    let reports = node.roster().poll_reports();
    (!reports.is_empty()).then_some(AgentMessage::Reports { reports })
}

fn receive(node: &mut impl Node, message: ServerMessage) {
    match message {
        ServerMessage::Desired(desired) => {
            desired.position.into_iter().for_each(|position| node.saw(position));
            for order in node.roster().handle(desired, host::now()) {
                node.carry_out(order);
            }
        }
        ServerMessage::OpenLogs { ticket, task } => node.open_logs(ticket, task),
        ServerMessage::OpenExec { ticket, task } => node.open_exec(ticket, task),
        ServerMessage::Welcome(_) | ServerMessage::Refused(_) | ServerMessage::Unknown => {}
    }
}

pub(crate) fn encode(message: &impl serde::Serialize) -> Result<Message, Error> {
    serde_json::to_string(message).map(Message::text).map_err(|error| Error::Internal(error.to_string()))
}

/// A refusal ends the connection. Frames that are not text count as unknown messages.
fn decode(frame: Option<Result<Message, tungstenite::Error>>) -> Result<ServerMessage, End> {
    match frame.transpose()? {
        None | Some(Message::Close(_)) => Err(End::Broken("it closed the connection".to_owned())),
        Some(Message::Text(text)) => match serde_json::from_str(&text) {
            Ok(ServerMessage::Refused(refusal)) => Err(End::Refused(refusal)),
            Ok(message) => Ok(message),
            Err(error) => Err(End::Broken(format!("it sent a malformed message ({error})"))),
        },
        Some(_) => Ok(ServerMessage::Unknown),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_cap() {
        let pauses = [0, 1, 2, 6, 7, u32::MAX].map(|failures| pause(failures).as_millis());
        assert_eq!(pauses, [50, 100, 200, 3200, 5000, 5000]);
    }
}
