//! Stands in for `stowline toolbox`.

fn main() -> std::process::ExitCode {
    stowline_runtime::toolbox::main(std::env::args_os().skip(2).collect())
}
