//! The executable that this crate's tests give the runtimes.

use std::process::ExitCode;

fn main() -> ExitCode {
    stowline_runtime::toolbox::main(std::env::args_os().skip(2).collect())
}
