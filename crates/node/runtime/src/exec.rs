//! Runs a user's command in a running container.

use std::pin::Pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use stowline_model::link::OutputStream;
use stowline_model::stream::TerminalSize;
use tokio::io::AsyncWrite;

use crate::Error;

/// A command that has started.
pub struct Exec {
    /// To end the input, shut it down and drop it. A terminal's input has no end.
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    /// A terminal has only standard output.
    pub output: BoxStream<'static, (OutputStream, Bytes)>,
    pub control: Box<dyn Control>,
}

/// A handle on a running command. Dropping it before the exit kills the command's process group.
#[async_trait]
pub trait Control: Send + Sync {
    async fn resize(&self, size: TerminalSize);

    /// Call this when the output has ended. A signal gives 128 and its number, as in a shell.
    async fn exit_code(&mut self) -> Result<i32, Error>;
}
