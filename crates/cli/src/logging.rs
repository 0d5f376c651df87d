//! The log on standard error. One event is one line, whatever text it quotes.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, format};
use tracing_subscriber::prelude::*;

use crate::terminal::{self, Stderr};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Whether a program is reading standard error, so that nothing but log lines may go there.
pub(crate) fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

pub(crate) fn start(level: LevelFilter, format: Format) {
    // After `stowline up &`, request lines would land in the middle of the commands that cause them.
    let is_shared = format == Format::Text && level == LevelFilter::INFO && std::io::stderr().is_terminal();
    // Libraries log request bodies and keys at their finer levels.
    let ours = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target("stowline", level)
        .with_target(stowline_server::REQUEST_LOG, if is_shared { LevelFilter::WARN } else { level });
    let lines = fmt::layer().with_writer(|| Stderr).with_target(false);
    let lines = match format {
        Format::Text => {
            let fields = format::debug_fn(|line, field, value| {
                if field.name() != "message" {
                    write!(line, "{field}=")?;
                }
                line.write_str(&terminal::text(&format!("{value:?}")))
            });
            lines.with_ansi(terminal::stderr_has_colour()).fmt_fields(fields.delimited(" ")).boxed()
        }
        Format::Json => {
            IS_JSON.store(true, Ordering::Relaxed);
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
            lines.json().flatten_event(true).with_span_list(false).boxed()
        }
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
}
