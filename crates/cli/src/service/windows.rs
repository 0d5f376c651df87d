//! The agent under the Windows service manager.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args as _;
use windows_service::service::{
    ServiceAccess, ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState, ServiceStatus,
    ServiceType,
};
use windows_service::service_control_handler::{self, ServiceControlHandlerResult, ServiceStatusHandle};
use windows_service::service_manager::{ServiceManager, ServiceManagerAccess};
use windows_service::{define_windows_service, service_dispatcher};

use super::log::Log;
use super::{Outcome, PERMANENT_FAULT, Parsed};
use crate::commands::agent;
use crate::{system, terminal};

const NAME: &str = "StowlineAgent";
const LOG_BYTES: u64 = 10 << 20;

/// The arguments are kept here because the manager calls a plain function, on a thread of its own.
static PARSED: Mutex<Option<Parsed>> = Mutex::new(None);

define_windows_service!(entry, serve);

pub(crate) fn run(parsed: Parsed) -> ExitCode {
    if let Ok(mut slot) = PARSED.lock() {
        *slot = Some(parsed);
    }
    let Err(error) = service_dispatcher::start(NAME, entry) else { return ExitCode::SUCCESS };
    let advice =
        format!("only the service manager may pass --service; leave it out, or run `sc start {NAME}`");
    terminal::error(&anyhow!(error).context(advice));
    PERMANENT_FAULT.into()
}

fn serve(_: Vec<OsString>) {
    let Some(parsed) = PARSED.lock().ok().and_then(|mut slot| slot.take()) else { return };
    // Without its log the agent can still work, and a data directory that is unusable stops it anyway.
    if let Ok(log) = log_directory(&parsed).and_then(|directory| Ok(Log::open(&directory, LOG_BYTES)?)) {
        terminal::redirect_stderr(log);
    }
    if let Err(error) = supervise(parsed) {
        terminal::error(&error.context("cannot reach the service manager"));
        std::process::exit(1);
    }
}

fn supervise(parsed: Parsed) -> Result<()> {
    let manager = service_control_handler::register(NAME, |control| match control {
        ServiceControl::Stop | ServiceControl::Shutdown => {
            system::STOP_REQUEST.cancel();
            ServiceControlHandlerResult::NoError
        }
        ServiceControl::Interrogate => ServiceControlHandlerResult::NoError,
        _ => ServiceControlHandlerResult::NotImplemented,
    })?;
    report(manager, ServiceState::Running, ServiceExitCode::NO_ERROR)?;
    let code = match super::run_agent(parsed) {
        // A service that ends without reporting a stop has crashed, which always sets off its recovery
        // actions.
        Outcome::TransientFault if !system::STOP_REQUEST.is_cancelled() => std::process::exit(1),
        Outcome::PermanentFault if !recovers_from_any_code() => {
            ServiceExitCode::ServiceSpecific(PERMANENT_FAULT.into())
        }
        Outcome::Stopped | Outcome::TransientFault | Outcome::PermanentFault => ServiceExitCode::NO_ERROR,
    };
    report(manager, ServiceState::Stopped, code)
}

fn report(manager: ServiceStatusHandle, state: ServiceState, exit_code: ServiceExitCode) -> Result<()> {
    let mut controls_accepted = ServiceControlAccept::empty();
    controls_accepted
        .set(ServiceControlAccept::STOP | ServiceControlAccept::SHUTDOWN, state == ServiceState::Running);
    Ok(manager.set_service_status(ServiceStatus {
        service_type: ServiceType::OWN_PROCESS,
        current_state: state,
        controls_accepted,
        exit_code,
        checkpoint: 0,
        wait_hint: Duration::ZERO,
        process_id: None,
    })?)
}

/// Whether any exit code but 0 has the service started again, as after `sc failureflag`.
fn recovers_from_any_code() -> bool {
    ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CONNECT)
        .and_then(|manager| manager.open_service(NAME, ServiceAccess::QUERY_CONFIG))
        .and_then(|service| service.get_failure_actions_on_non_crash_failures())
        .unwrap_or(false)
}

/// Returns the data directory, as far as bad settings let it be known, or else the settings file's directory.
fn log_directory(parsed: &Parsed) -> Result<PathBuf> {
    if let Ok(args) = parsed {
        return args.data_dir();
    }
    let lenient = agent::Args::augment_args(clap::Command::new("agent")).ignore_errors(true);
    let given = lenient.try_get_matches_from(std::env::args_os().skip(1))?;
    let (flag, file) = (given.get_one::<PathBuf>("data_dir"), given.get_one::<PathBuf>("config"));
    let named = flag.cloned().or_else(|| data_dir_in(file?));
    named.or_else(|| Some(file?.parent()?.to_owned())).map_or_else(agent::default_data_dir, Ok)
}

fn data_dir_in(file: &Path) -> Option<PathBuf> {
    let table: toml::Table =
        stowline_definition::file::decode(&std::fs::read(file).ok()?).ok()?.parse().ok()?;
    table.get("data-dir").or(table.get("data_dir"))?.as_str().map(PathBuf::from)
}
