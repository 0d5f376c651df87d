//! The commands of the image `stowline://toolbox`.

use std::ffi::OsString;
use std::process::ExitCode;

/// Runs `stowline toolbox ARGS...`, given the words after `toolbox`. Call it before any thread starts.
pub fn main(_args: Vec<OsString>) -> ExitCode {
    eprintln!("this build has no toolbox");
    ExitCode::from(2)
}
