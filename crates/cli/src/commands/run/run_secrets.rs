//! Hands one run's secret values to the server, which holds them in memory while this command is connected.
//!
//! Each run has a name of its own, so nothing that a server stores is touched, and the registered definition
//! holds only names.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use stowline_wire::ecs;
use stowline_wire::stowline::secrets::{HoldRunSecrets, MAX_RUN_VALUE_BYTES, RUN_PATH};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::client::Client;
use crate::terminal;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The server writes every two seconds.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(6);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct RunSecrets(HoldRunSecrets);

impl RunSecrets {
    pub(super) fn new() -> Self {
        let run = RandomState::new().hash_one(std::process::id());
        Self(HoldRunSecrets { name: format!("{run:016x}"), values: Vec::new() })
    }

    fn path(&self) -> String {
        format!("{RUN_PATH}{}/", self.0.name)
    }

    /// Adds a value, and returns the `valueFrom` that will name it. `subject` is for messages.
    pub(super) fn hold(&mut self, subject: &str, value: &str) -> Result<String> {
        ensure!(!value.is_empty(), "the value of {subject} is empty");
        ensure!(
            value.len() <= MAX_RUN_VALUE_BYTES,
            "the value of {subject} is longer than {MAX_RUN_VALUE_BYTES} bytes"
        );
        let values = &mut self.0.values;
        let index = values.iter().position(|held| held == value).unwrap_or_else(|| {
            values.push(value.to_owned());
            values.len() - 1
        });
        Ok(format!("{}{index}", self.path()))
    }

    pub(super) fn holds(&self, source: &str) -> bool {
        source.starts_with(&self.path())
    }

    /// Sends the values to the server, which holds them until the result is dropped. A server that restarts
    /// or takes over gets them again.
    pub(super) async fn send_to_server(&self, client: &Client) -> Result<JoinSet<()>> {
        let mut connection = JoinSet::new();
        if self.0.values.is_empty() {
            return Ok(connection);
        }
        let (client, request) = (client.clone(), self.0.clone());
        let connect = async |client: &Client, request: &HoldRunSecrets| {
            timeout(CONNECT_TIMEOUT, client.stream(request)).await.context("it did not answer")?
        };
        let first = connect(&client, &request).await;
        let mut reply = Some(first.context("cannot hand the server the values of --secret and --env-file")?);
        connection.spawn(async move {
            loop {
                if let Some(reply) = &mut reply {
                    while let Ok(Some(Ok(_))) = timeout(HEARTBEAT_TIMEOUT, reply.frame()).await {}
                }
                sleep(RETRY_PAUSE).await;
                reply = connect(&client, &request).await.ok();
            }
        });
        Ok(connection)
    }

    /// Deregisters a revision that names these values, so that its family's next deployment does not pick it.
    pub(super) async fn deregister_revision(&self, client: &Client, registered: &ecs::TaskDefinition) {
        let request =
            ecs::DeregisterTaskDefinitionRequest { task_definition: registered.task_definition_arn.clone() };
        if !self.0.values.is_empty()
            && let Err(error) = client.call(&request).await
        {
            let arn = request.task_definition.unwrap_or_default();
            terminal::warning(&format!(
                "cannot deregister {arn}, whose secrets last only for this run: {error}"
            ));
        }
    }
}
