//! The output keeper: the process that holds containers' streams, so that they do not depend on the agent.
//!
//! It takes orders on its standard input and answers each on its standard output, a line of JSON for each. When
//! the agent has gone, it carries on until its last container has exited. The next agent starts a keeper of its own,
//! and knows from the spools' locks what is still being kept.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stowline_model::platform::OsType;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::TaskTracker;

use super::attach::Attachment;
use crate::docker::client::Client;
use crate::output::{Policy, Spool};
use crate::{Config, Error, sys, toolbox};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::docker) struct CaptureRequest {
    pub(super) container: String,
    pub(super) has_terminal: bool,
    pub(super) spool: Spool,
    pub(super) policy: Policy,
    /// The container has been started already.
    pub(super) is_late: bool,
}

/// The first line that a keeper is sent.
#[derive(Clone, Serialize, Deserialize)]
struct Setup {
    docker_host: Option<String>,
    os: OsType,
    /// The agent is a systemd service, whose processes are all ended together.
    is_in_service: bool,
}

type Answer = Result<(), Error>;
type Request = (CaptureRequest, oneshot::Sender<Answer>);

/// Runs the output keeper's process.
pub(crate) fn main() -> io::Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        let setup: Setup = serde_json::from_str(&lines.next_line().await?.unwrap_or_default())?;
        sys::allow_many_files();
        if setup.is_in_service {
            sys::leave_service();
        }
        let (client, captures) =
            (Arc::new(Client::new(setup.docker_host.as_deref(), setup.os)), TaskTracker::new());
        // The agent may be killed in the middle of a line.
        while let Some(Ok((id, order))) =
            lines.next_line().await.ok().flatten().map(|line| serde_json::from_str(&line))
        {
            captures.spawn(carry_out(Arc::clone(&client), id, order));
        }
        captures.close();
        captures.wait().await;
        Ok(0)
    })
}

async fn carry_out(client: Arc<Client>, id: u64, order: CaptureRequest) {
    let opened = Attachment::open(client, order).await;
    let answer: Answer = opened.as_ref().map(drop).map_err(Clone::clone);
    if let Ok(line) = serde_json::to_string(&(id, answer)) {
        // The agent may have gone.
        let _ = writeln!(io::stdout(), "{line}");
    }
    if let Ok(Some(attachment)) = opened {
        attachment.run().await;
    }
}

/// The agent's handle on the output keeper. The process is started by the first order.
pub(in crate::docker) struct OutputKeeper {
    executable: PathBuf,
    setup: Setup,
    requests: Mutex<Option<mpsc::UnboundedSender<Request>>>,
}

impl OutputKeeper {
    pub(in crate::docker) fn new(config: &Config, executable: PathBuf) -> Self {
        let is_in_service = std::env::var_os("INVOCATION_ID").is_some();
        let setup = Setup { docker_host: config.docker_host.clone(), os: config.os, is_in_service };
        Self { executable, setup, requests: Mutex::default() }
    }

    /// Returns once the container's output is being captured.
    pub(super) async fn order(&self, order: CaptureRequest) -> Answer {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::Refused(format!("cannot run {} to keep output: {cause}", self.executable.display()))
        };
        // The first may go to a keeper that has just been killed.
        for _ in 0..2 {
            let (answer, answered) = oneshot::channel();
            let _ = self.requests().map_err(|error| failed(&error))?.send((order.clone(), answer));
            if let Ok(answer) = answered.await {
                return answer;
            }
        }
        Err(failed(&"it ended without an answer"))
    }

    fn requests(&self) -> io::Result<mpsc::UnboundedSender<Request>> {
        let mut slot = self.requests.lock();
        if let Some(requests) = slot.as_ref().filter(|requests| !requests.is_closed()) {
            return Ok(requests.clone());
        }
        let mut command = toolbox::own_command(&self.executable, toolbox::KEEP_OUTPUT);
        // It must hold nothing of the agent's that somebody may wait for, such as a pipe or a mount.
        command.current_dir(self.executable.ancestors().last().unwrap_or(&self.executable));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (sender, requests) = mpsc::unbounded_channel();
        tokio::spawn(relay(
            tokio::process::Command::from(command).spawn()?,
            serde_json::to_string(&self.setup)?,
            requests,
        ));
        Ok(slot.insert(sender).clone())
    }
}

/// Ends with the keeper, or when the agent has no more use for it.
async fn relay(
    mut keeper: tokio::process::Child,
    setup: String,
    requests: mpsc::UnboundedReceiver<Request>,
) -> Option<()> {
    // This order drops the requests first, so whoever learns of the end finds the channel closed.
    let (mut waiting, mut requests) = (HashMap::new(), requests);
    let (mut input, mut answers) = (keeper.stdin.take()?, BufReader::new(keeper.stdout.take()?).lines());
    let mut unsent = Some(setup);
    for id in 0_u64.. {
        if let Some(line) = unsent.take() {
            input.write_all((line + "\n").as_bytes()).await.ok()?;
            input.flush().await.ok()?;
        }
        tokio::select! {
            request = requests.recv() => {
                let (order, answer) = request?;
                waiting.insert(id, answer);
                unsent = serde_json::to_string(&(id, order)).ok();
            }
            line = answers.next_line() => {
                let (id, answer): (u64, Answer) = serde_json::from_str(&line.ok()??).ok()?;
                let _ = waiting.remove(&id)?.send(answer);
            }
        }
    }
    None
}
