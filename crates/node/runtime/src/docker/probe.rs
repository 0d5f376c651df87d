//! One health check, as an exec in the container.

use std::time::Duration;

use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use futures_util::StreamExt;

use super::client::Client;
use crate::common::ProbeOutput;
use crate::{Error, Probe, sys};

pub(super) async fn run(
    client: &Client,
    container: &str,
    words: Vec<String>,
    timeout: Duration,
) -> Result<Probe, Error> {
    let api = client.connection().await?.api;
    let config = ExecConfig {
        cmd: Some(words),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        ..Default::default()
    };
    let id = client.call(api.create_exec(container, config)).await?.id;
    let started = client.call(api.start_exec(&id, None)).await?;
    let mut output = ProbeOutput::default();
    let finish = async {
        if let StartExecResults::Attached { output: mut chunks, .. } = started {
            while let Some(chunk) = chunks.next().await {
                output.push(chunk.map_err(|error| client.error(error))?.as_ref());
            }
        }
        // The output can end a moment before the engine knows the code.
        loop {
            let exec = client.call(api.inspect_exec(&id)).await?;
            if let (Some(code), false) = (exec.exit_code, exec.running == Some(true)) {
                return Ok::<_, Error>(code as i32);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let exit_code = tokio::time::timeout(timeout, finish).await.ok().transpose()?;
    // The API cannot end an exec, and hanging up leaves it running.
    if exit_code.is_none()
        && let Ok(exec) = client.call(api.inspect_exec(&id)).await
        && exec.running == Some(true)
    {
        let kill = move || {
            sys::kill_tree_in_container(exec.pid.unwrap_or(0), &exec.container_id.unwrap_or_default())
        };
        if !tokio::task::spawn_blocking(kill).await.unwrap_or(false) {
            tracing::debug!("a health check in {container} timed out, and cannot be killed from here");
        }
    }
    Ok(Probe { exit_code, output: output.into_text() })
}
