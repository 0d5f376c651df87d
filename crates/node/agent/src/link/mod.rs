//! Keeps one node connected to the server. Real and simulated nodes differ only in their [`Node`].

mod endpoint;
mod introduction;

use std::pin::pin;

use futures_util::{SinkExt, StreamExt};
use stowline_lifecycle::journal::Change;
use stowline_lifecycle::link::{Dialer, Disconnect, GREETING_TIMEOUT, Heartbeat, Session};
use stowline_lifecycle::roster::Order;
use stowline_model::id::TaskId;
use stowline_model::link::{
    AgentMessage, Hello, MISSED_HEARTBEATS, Refusal, RefusalCode, ServerMessage, StateUpdate, VersionGap,
    Welcome,
};
use tokio::sync::Semaphore;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_tungstenite::tungstenite::{self, Message};

pub(crate) use self::endpoint::{Endpoint, NodeDialer, Socket, stored_ca};
pub(crate) use self::introduction::{Greeted, hello_as, introduce, session_number};
use crate::{Error, host};

pub(crate) trait Node: Send {
    /// Returning `None` ends the link without dialling.
    fn hello(&mut self) -> Option<Hello>;
    /// The node must pass the welcome on to its session.
    fn welcomed(&mut self, welcome: Welcome) -> impl Future<Output = Result<(), Error>> + Send;
    /// Hears of each failed or lost connection, counted from the last one that lasted. An error
    /// ends the link.
    fn disconnected(&mut self, cause: Error, failures: u32) -> Result<(), Error>;
    fn session(&mut self) -> &mut Session;
    /// Submits a change to the journal, if the node has one, and does not wait for it.
    fn journal(&mut self, change: Change);
    fn carry_out(&mut self, order: Order);
    /// A node that subscribes to no state is sent none. An error ends the connection.
    fn update_state(&mut self, _update: StateUpdate) -> Result<(), VersionGap> {
        Ok(())
    }
    fn poll_message(&mut self) -> Option<AgentMessage>;
    fn open_logs(&mut self, ticket: String, task: TaskId);
    fn open_exec(&mut self, ticket: String, task: TaskId);
    /// Waits until something has changed on the node. It must be safe to cancel.
    fn changed(&mut self) -> impl Future<Output = Result<(), Error>> + Send;
    fn intent(&self) -> LinkIntent;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkIntent {
    Stay,
    /// The node's facts have changed, and only a `Hello` carries them.
    Redial,
    Leave,
}

/// The reason why a connection is over.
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
    let (mut dialer, began) = (Dialer::default(), Instant::now());
    loop {
        let greeting = match greeted.take() {
            Some(greeted) => Ok(*greeted),
            None => {
                let _permit = dials.acquire().await;
                let Some(hello) = node.hello() else { return Ok(()) };
                // Boxed, so that the handshake's large state is not part of every idle connection.
                while_disconnected(node, Box::pin(greet(endpoint, hello))).await?
            }
        };
        let end = match greeting {
            Ok((socket, welcome)) => match dialer.accept(&welcome, began.elapsed()) {
                Ok(()) => {
                    let Err(end) = run_connection(node, socket, welcome).await;
                    end
                }
                Err(newest) => End::Broken(format!(
                    "it leads in epoch {}, and this node has heard from epoch {newest}",
                    welcome.epoch
                )),
            },
            Err(end) => end,
        };
        let (disconnect, cause) = match end {
            End::Left => return Ok(()),
            End::Failed(error) => return Err(error),
            End::Redial => {
                dialer.disconnected(Disconnect::Voluntary, began.elapsed(), 0.0);
                continue;
            }
            End::Undialled(error) if error.needs_operator() => (Disconnect::NeedsOperator, error),
            End::Undialled(error) => (Disconnect::Broken, error),
            End::Broken(problem) => (Disconnect::Broken, endpoint.unreachable(problem)),
            End::Refused(refusal)
                if refusal.code == RefusalCode::Deregistered && node.intent() == LinkIntent::Leave =>
            {
                return Ok(());
            }
            End::Refused(refusal) => (Disconnect::Refused(refusal.code), Error::Refused(refusal)),
        };
        let Some(pause) = dialer.disconnected(disconnect, began.elapsed(), fastrand::f64()) else {
            return Err(cause);
        };
        node.disconnected(cause, dialer.failures())?;
        while_disconnected(node, sleep(pause)).await?;
    }
}

/// Lets the node take in its changes while there is no connection.
async fn while_disconnected<T>(node: &mut impl Node, work: impl Future<Output = T>) -> Result<T, Error> {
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
async fn run_connection(
    node: &mut impl Node,
    socket: Socket,
    welcome: Welcome,
) -> Result<std::convert::Infallible, End> {
    let (interval, mut heartbeat) = (Heartbeat::interval(&welcome), Heartbeat::default());
    node.welcomed(welcome).await?;
    let (mut sink, mut stream) = socket.split();
    let mut beats = interval_at(Instant::now() + interval, interval);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut ping_due, mut writing, mut leaving) = (false, false, false);
    loop {
        if !writing {
            let next = match node.intent() {
                LinkIntent::Redial => return Err(End::Redial),
                LinkIntent::Leave if !std::mem::replace(&mut leaving, true) => {
                    Some(encode(&AgentMessage::Leave)?)
                }
                _ if std::mem::take(&mut ping_due) => Some(Message::Ping(Default::default())),
                _ => node.poll_message().as_ref().map(encode).transpose()?,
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
                heartbeat.heard();
                if leaving && matches!(frame, Some(Ok(Message::Close(_)))) {
                    return Err(End::Left);
                }
                receive(node, decode(frame)?)?;
            }
            written = sink.flush(), if writing => {
                written?;
                writing = false;
            }
            _ = beats.tick() => {
                if !heartbeat.beat() {
                    return Err(End::Broken(format!("it missed {MISSED_HEARTBEATS} heartbeats")));
                }
                ping_due = true;
            }
            change = node.changed() => change?,
        }
    }
}

fn receive(node: &mut impl Node, message: ServerMessage) -> Result<(), End> {
    match message {
        ServerMessage::Desired(desired) => {
            let (change, orders) = node.session().desired(desired, host::now());
            change.into_iter().for_each(|change| node.journal(change));
            orders.into_iter().for_each(|order| node.carry_out(order));
        }
        ServerMessage::State(update) => {
            node.update_state(update).map_err(|gap| End::Broken(gap.to_string()))?
        }
        ServerMessage::OpenLogs { ticket, task } => node.open_logs(ticket, task),
        ServerMessage::OpenExec { ticket, task } => node.open_exec(ticket, task),
        ServerMessage::Welcome(_) | ServerMessage::Refused(_) | ServerMessage::Unknown => {}
    }
    Ok(())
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
