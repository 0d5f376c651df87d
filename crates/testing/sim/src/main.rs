//! Runs seeds for `cargo xtask sim`, which builds this optimised.

use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use clap::Parser;
use stowline_sim::{Run, Tally, Violation};

/// Runs whole clusters under seeded faults, and checks their invariants.
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim")]
struct Args {
    /// How many seeds to run.
    #[arg(long, default_value_t = 10_000, value_name = "N")]
    seeds: u64,
    /// The first of them.
    #[arg(long, default_value_t = 0, value_name = "S")]
    from: u64,
    /// Replays one seed, and prints its trace.
    #[arg(long, value_name = "S", conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
}

/// The failures after these are only counted.
const FAILURES_SHOWN: usize = 30;

fn main() -> ExitCode {
    let Args { seeds, from, seed } = Args::parse();
    let (text, passed) = seed.map_or_else(|| sweep(from, seeds), replay);
    // A reader such as `head` may have gone.
    let _ = std::io::stdout().write_all(text.as_bytes());
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> (String, bool) {
    let report = Run { seed, traced: true, ..Run::default() }.play();
    let verdict =
        report.violations.first().map_or("passed".to_owned(), |violation| format!("failed: {violation}"));
    (format!("{}seed {seed} {verdict}\n", report.trace.unwrap_or_default()), report.violations.is_empty())
}

fn sweep(from: u64, count: u64) -> (String, bool) {
    let (began, next) = (Instant::now(), AtomicU64::new(0));
    let work = || {
        let (mut tally, mut failures) = (Tally::default(), Vec::new());
        let offsets = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in offsets.take_while(|&offset| offset < count).map(|offset| from.wrapping_add(offset)) {
            let report = Run { seed, ..Run::default() }.play();
            tally.add(&report.tally);
            failures.extend(report.violations.into_iter().next().map(|violation| (seed, violation)));
        }
        (tally, failures)
    };
    let (mut tally, mut failures) = (Tally::default(), Vec::<(u64, Violation)>::new());
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        for worker in Vec::from_iter((0..threads).map(|_| scope.spawn(work))) {
            let (counted, failed) = worker.join().expect("a run catches its own panics");
            tally.add(&counted);
            failures.extend(failed);
        }
    });
    failures.sort_by_key(|(seed, _)| *seed);
    let mut lines = vec![tally.to_string()];
    lines.extend(
        failures.iter().take(FAILURES_SHOWN).map(|(seed, violation)| format!("seed {seed}: {violation}")),
    );
    let (failed, seconds) = (failures.len(), began.elapsed().as_secs_f64());
    lines.push(format!("{} of {count} seeds passed in {seconds:.1} s", count - failed as u64));
    lines.extend(failures.first().map(|(seed, _)| format!("To see a trace: cargo xtask sim --seed {seed}")));
    (lines.join("\n") + "\n", failed == 0)
}
