//! Development tasks, run as `cargo xtask COMMAND`.

mod codegen;
mod tools;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generates the wire types from the pinned botocore model.
    Codegen {
        /// Fails if the committed types differ, and writes nothing.
        #[arg(long)]
        check: bool,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Codegen { check } => codegen::run(check),
    }
}
