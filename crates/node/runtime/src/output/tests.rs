//! A capture and its readers on real files.

use std::fs;

use stowline_model::id::TaskId;
use stowline_model::link::OutputStream::Stdout;
use stowline_model::time::Timestamp;
use tempfile::TempDir;

use super::*;

const TASK: TaskId = TaskId::new(1, 1);
const LIMIT: u64 = 64 << 10;

fn spool() -> (Spool, Spools, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let spools = Spools(directory.path().to_owned());
    (spools.named(TASK, "app"), spools, directory)
}

fn open(spool: &Spool, consumers: &[Consumer], is_blocking: bool) -> Capture {
    let consumers = consumers.to_vec();
    let policy =
        Policy { consumers, is_blocking, backlog_bytes: LIMIT, kept_bytes: LIMIT / 2, event_start: None };
    Capture::open(spool, policy, false).unwrap()
}

/// Writes lines that each hold their own number.
fn write(capture: &mut Capture, numbers: std::ops::Range<u64>) {
    for first in numbers.clone().step_by(50) {
        let text: String = (first..numbers.end.min(first + 50)).map(|number| format!("{number}\n")).collect();
        capture.push(Timestamp(1000), Stdout, text.as_bytes());
        capture.flush();
    }
}

/// Checks every line against its number, and returns how many were read and how many skipped.
fn drain(reader: &mut Reader, max_bytes: usize) -> (u64, u64) {
    let (mut read, mut skipped) = (0, 0);
    loop {
        let before = reader.position();
        let Some(found) = reader.poll(max_bytes).unwrap() else { return (read, skipped) };
        assert!(found.bytes() <= max_bytes || found.lines.len() == 1);
        assert!(
            found.lines.iter().zip(found.start.line..).all(|(line, number)| line.text == number.to_string())
        );
        (read, skipped) = (read + found.lines.len() as u64, skipped + found.start.line - before.line);
    }
}

fn size(spool: &Spool) -> u64 {
    fs::read_dir(spool.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

#[test]
fn every_line_is_read_once_or_counted_whatever_the_order_of_steps() {
    for seed in 0..40 {
        let (mut random, (spool, _, _directory)) = (fastrand::Rng::with_seed(seed), spool());
        let mut capture = open(&spool, &[Consumer::Server], false);
        let (mut written, mut read, mut skipped) = (0, 0, 0);
        let mut consume = |max_bytes| {
            let mut reader = spool.consume(Consumer::Server);
            let counts = drain(&mut reader, max_bytes);
            (read, skipped) = (read + counts.0, skipped + counts.1);
            spool.acknowledge(Consumer::Server, reader.position());
        };
        for _ in 0..12 {
            match random.u8(..5) {
                0 => consume(random.usize(200..50_000)),
                1 => {
                    capture.close(Timestamp(1000), random.bool());
                    capture = open(&spool, &[Consumer::Server], false);
                }
                _ => {
                    let end = written + if random.u8(..4) == 0 { 15_000 } else { random.u64(..500) };
                    write(&mut capture, std::mem::replace(&mut written, end)..end);
                }
            }
            assert!(size(&spool) < LIMIT + LIMIT / 8, "seed {seed}");
        }
        capture.close(Timestamp(1000), true);
        spool.end().unwrap();
        consume(10_000);
        assert_eq!(read + skipped, written, "seed {seed}");
    }
}

#[test]
fn the_backlog_is_bounded_even_if_more_than_that_may_be_kept() {
    let (spool, _, _directory) = spool();
    let (consumers, event_start) = (vec![Consumer::Server], None);
    let policy =
        Policy { consumers, is_blocking: false, backlog_bytes: LIMIT, kept_bytes: u64::MAX, event_start };
    let mut capture = Capture::open(&spool, policy, false).unwrap();
    write(&mut capture, 0..5000);
    spool.acknowledge(Consumer::Server, Position { epoch: 0, line: 5000 });
    write(&mut capture, 5000..30_000);
    assert!(size(&spool) < LIMIT + LIMIT / 8);
}

#[test]
fn a_segment_that_was_emptied_under_its_writer_is_reported() {
    let (spool, _, directory) = spool();
    let mut capture = open(&spool, &[], false);
    write(&mut capture, 0..10);
    fs::write(spool.segment_file(Position::default()), "").unwrap();
    write(&mut capture, 10..20);
    assert_eq!(drain(&mut spool.read(), 1000), (10, 10));
    assert!(directory.path().join("spool.damaged").exists());
}

#[test]
fn a_blocking_container_waits_for_its_slowest_consumer_and_loses_nothing() {
    let (spool, _, _directory) = spool();
    let mut capture = open(&spool, &[Consumer::Server, Consumer::Router], true);
    write(&mut capture, 0..30_000);
    for (consumer, is_full) in [(Consumer::Server, true), (Consumer::Router, false)] {
        let mut reader = spool.consume(consumer);
        assert_eq!(drain(&mut reader, 5000), (30_000, 0));
        spool.acknowledge(consumer, reader.position());
        assert_eq!(capture.is_full(), is_full);
    }
    assert!(size(&spool) <= LIMIT / 2 + 100);
}

#[test]
fn damage_costs_only_the_blocks_that_it_touches_and_is_counted() {
    let garble: fn(&mut Vec<u8>) = |bytes| bytes[700..900].fill(0xfe);
    for (damage, most) in [(garble, 150), (Vec::clear, 1000), (|bytes| bytes.truncate(999), 1000)] {
        let (spool, _, directory) = spool();
        let mut capture = open(&spool, &[], false);
        write(&mut capture, 0..3000);
        capture.close(Timestamp(1000), true);
        spool.end().unwrap();
        let segments = spool.segments().unwrap();
        for start in [segments[1], segments[segments.len() - 2]] {
            let mut bytes = fs::read(spool.segment_file(start)).unwrap();
            damage(&mut bytes);
            fs::write(spool.segment_file(start), bytes).unwrap();
        }
        fs::remove_file(spool.segment_file(segments[segments.len() - 1])).unwrap();
        let (read, skipped) = drain(&mut spool.read(), 1000);
        let in_last = 3000 - segments[segments.len() - 1].line;
        assert!(read + skipped == 3000 && (1..2 * most).contains(&(skipped - in_last)), "{read} {skipped}");
        assert!(directory.path().join("spool.damaged").exists());
    }
}

#[test]
fn a_writer_that_did_not_stop_in_order_is_followed_by_a_new_epoch() {
    let (spool, _, _directory) = spool();
    let mut capture = open(&spool, &[], false);
    assert!(spool.has_writer() && capture.interruption().is_none());
    write(&mut capture, 0..10);
    drop(capture);
    let mut capture = open(&spool, &[], false);
    assert_eq!(capture.interruption().unwrap().since, Some(Timestamp(1050)));
    write(&mut capture, 10..20);
    let mut reader = spool.read();
    let [before, after] = [(); 2].map(|()| reader.poll(1000).unwrap().unwrap());
    assert!(before.end().line == after.start.line && before.end().epoch < after.start.epoch);
}

#[test]
fn a_spool_that_is_deleted_under_its_writer_is_made_again_unless_another_writer_has_it() {
    let (spool, _, _directory) = spool();
    let mut capture = open(&spool, &[], false);
    write(&mut capture, 0..10);
    fs::remove_dir_all(spool.path()).unwrap();
    write(&mut capture, 10..20);
    assert_eq!(drain(&mut spool.read(), 1000), (10, 10));
    fs::remove_dir_all(spool.path()).unwrap();
    let _other = open(&spool, &[], false);
    write(&mut capture, 20..30);
    assert!(capture.is_orphaned() && spool.read().poll(1000).unwrap().is_none());
}

#[test]
fn a_spool_that_has_lost_its_record_of_the_end_ends_with_a_mark() {
    let (spool, _, _directory) = spool();
    open(&spool, &[], false).close(Timestamp(1000), true);
    spool.end().unwrap();
    let end = || spool.read().poll(1000).unwrap().unwrap();
    assert_eq!(end(), Lines { is_last: true, ..Lines::default() });
    fs::write(spool.writer_file(), "").unwrap();
    assert!(end().is_last && end().start.epoch > 0);
}

#[test]
fn a_recovery_begins_after_the_last_line_of_a_joined_event() {
    let (spool, _, _directory) = spool();
    let event_start = Some("^start".to_owned());
    let policy = Policy {
        consumers: Vec::new(),
        is_blocking: false,
        backlog_bytes: LIMIT,
        kept_bytes: LIMIT,
        event_start,
    };
    let mut capture = Capture::open(&spool, policy, false).unwrap();
    capture.push(Timestamp(1000), Stdout, b"start\n");
    capture.push(Timestamp(2000), Stdout, b"more\n");
    capture.close(Timestamp(3000), false);
    assert_eq!(open(&spool, &[], false).interruption().unwrap().since, Some(Timestamp(2050)));
}

#[tokio::test]
async fn a_released_spool_stays_until_the_server_has_it() {
    let (spool, spools, directory) = spool();
    let origin = Origin { task: TASK, container: "app".to_owned(), runtime_id: "id".to_owned() };
    spool.address(&origin).unwrap();
    for spool in [&spool, &spools.named(TASK, "unstored")] {
        open(spool, &[], false).close(Timestamp(1000), true);
    }
    spools.release(TASK).await.unwrap();
    assert_eq!(spools.undelivered(), [(spool.clone(), origin)]);
    let last = spool.consume(Consumer::Server).next(1000).await.unwrap().unwrap();
    spool.acknowledge(Consumer::Server, last.receipt());
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}
