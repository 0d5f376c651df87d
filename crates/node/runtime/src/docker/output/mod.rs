//! Takes containers' output from the engine as they write it.
//!
//! A keeper process attaches to each container before its start, and feeds its spool. The agent only asks for
//! that, and asks again if it finds a running container whose spool has no writer.

mod attach;
mod engine_copy;
pub(crate) mod keeper;

use std::convert::Infallible;
use std::time::Duration;

pub(super) use self::engine_copy::{LogDefaults, log_config};
use self::keeper::CaptureRequest;
use super::Docker;
use crate::output::Policy;
use crate::{Context, Error, Runtime, State};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

impl Docker {
    /// `is_late` says that the container has been started already.
    async fn capture(&self, context: &Context, is_late: bool) -> Result<(), Error> {
        self.keeper
            .order(CaptureRequest {
                container: self.name(context)?,
                has_terminal: context.container()?.docker.terminal,
                spool: self.spools.of(context),
                policy: Policy::of(context, &self.limits),
                is_late,
            })
            .await
    }

    pub(super) async fn capture_next_run(&self, context: &Context, has_run: bool) -> Result<(), Error> {
        let spool = self.spools.of(context);
        if has_run || spool.was_ever_written() {
            // A start may be repeated after it took effect.
            if matches!(self.inspect(context).await?, State::Running { .. }) {
                return Ok(());
            }
            spool.stop_writer().await?;
            // If this cannot be written, the capture cannot either.
            let _ = spool.expect_output();
        }
        match self.capture(context, false).await {
            // The container matters more than its first lines, and the watch tries again.
            Err(error @ Error::Refused(_)) if !Policy::of(context, &self.limits).is_blocking => {
                tracing::warn!("the output of task {} is not captured from its start: {error}", context.task);
                let _ = spool.mark_interrupted();
                Ok(())
            }
            outcome => outcome,
        }
    }

    pub(super) async fn watch_capture(&self, context: &Context) -> Infallible {
        let (spool, mut has_warned) = (self.spools.of(context), false);
        loop {
            if !spool.has_writer()
                && matches!(self.inspect(context).await, Ok(State::Running { .. }))
                && let Err(error @ Error::Refused(_)) = self.capture(context, true).await
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!("cannot capture the output of task {} yet: {error}", context.task);
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    pub(super) async fn end_capture(&self, context: &Context, has_started: bool) -> Result<(), Error> {
        let spool = self.spools.of(context);
        spool.stop_writer().await?;
        if has_started {
            spool.expect_output()?;
        }
        if spool.is_interrupted() {
            match self.capture(context, true).await {
                Err(error @ Error::Unreachable(_)) => return Err(error),
                // The loss is marked even if nothing can be recovered.
                Err(_) | Ok(()) => spool.stop_writer().await?,
            }
        }
        spool.end()
    }
}
