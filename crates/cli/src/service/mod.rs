//! `stowline agent --service`: the agent under a service manager, which must learn whether starting it
//! again can help.

#[cfg(any(windows, test))]
mod log;
#[cfg(windows)]
mod windows;

use std::ffi::OsString;

use stowline_agent::Error;
use stowline_model::link::RefusalCode;

use crate::commands::agent;
use crate::{system, terminal};

/// The exit code `EX_CONFIG`, which a systemd unit names in `RestartPreventExitStatus`.
const PERMANENT_FAULT: u8 = 78;

/// Whether the arguments ask for `agent --service`, even if they cannot be parsed.
pub(crate) fn is_requested(arguments: &[OsString]) -> bool {
    arguments.get(1).is_some_and(|command| command == "agent")
        && arguments.iter().any(|argument| argument == "--service")
}

/// The agent's arguments. Bad settings are a fault to report like any other.
type Parsed = Result<agent::Args, clap::Error>;

enum Outcome {
    Stopped,
    TransientFault,
    PermanentFault,
}

#[cfg(windows)]
pub(crate) use self::windows::run;

#[cfg(not(windows))]
pub(crate) fn run(parsed: Parsed) -> std::process::ExitCode {
    match run_agent(parsed) {
        Outcome::Stopped => 0,
        Outcome::TransientFault => 1,
        Outcome::PermanentFault => PERMANENT_FAULT,
    }
    .into()
}

/// Runs the agent to its end, and logs why it ended.
fn run_agent(parsed: Parsed) -> Outcome {
    let error = match parsed.map(|args| system::block_on(agent::execute(args))) {
        Ok(Ok(())) => {
            tracing::info!("stopped as the service manager asked");
            return Outcome::Stopped;
        }
        Ok(Err(error)) => error,
        Err(usage) => {
            terminal::note(usage.render().to_string().trim_end());
            return Outcome::PermanentFault;
        }
    };
    terminal::error(&error);
    if is_transient(&error) { Outcome::TransientFault } else { Outcome::PermanentFault }
}

fn is_transient(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Error::Refused(refusal)) => refusal.code == RefusalCode::Unavailable,
        Some(error) => matches!(
            error,
            Error::InUse(_)
                | Error::Storage { .. }
                | Error::Unreachable { .. }
                | Error::Runtime(_)
                | Error::Internal(_)
        ),
        // A bare I/O error means that the system is short of threads or files. Any other error is about a
        // setting.
        None => error.chain().next().is_some_and(|first| first.is::<std::io::Error>()),
    }
}
