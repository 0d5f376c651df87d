use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use stowline_control::{Control, Limits};
use stowline_model::id::StoreIdentity;
use stowline_model::time::Timestamp;
use stowline_store::Store;
use tempfile::TempDir;

use crate::{Engine, LocalLease, Retention, Unavailable};

/// Starts an engine, and opens a connection of the test's own to its database.
async fn start() -> (TempDir, Arc<Engine>, Connection) {
    start_with(LocalLease::permanent(), Control::tick).await
}

async fn start_with(
    lease: LocalLease,
    tick: fn(&mut Control, Timestamp),
) -> (TempDir, Arc<Engine>, Connection) {
    let directory = TempDir::new().unwrap();
    let identity = StoreIdentity { id: "store".into(), incarnation: "first".into() };
    let store = Store::open(directory.path(), &identity).unwrap();
    let hour = Duration::from_secs(3600);
    let engine = Engine::start_with_tick(
        store,
        Vec::new(),
        Limits::default(),
        Retention { stopped: hour, audit: hour },
        lease,
        tick,
    )
    .unwrap();
    create(&engine, "before").await.unwrap();
    let database = Connection::open(directory.path().join("stowline.db")).unwrap();
    (directory, engine, database)
}

fn create(engine: &Engine, name: &'static str) -> impl Future<Output = Result<(), Unavailable>> {
    engine.decide(move |control, _| control.ensure_cluster(name, None, Vec::new()).unwrap())
}

fn names(engine: &Engine) -> impl Future<Output = Result<String, Unavailable>> {
    engine.decide(|control, _| control.cluster_names(None).collect::<Vec<_>>().join(" "))
}

async fn names_once_reloaded(engine: &Engine) -> String {
    loop {
        match names(engine).await {
            Ok(names) => return names,
            Err(_) => tokio::task::yield_now().await,
        }
    }
}

#[tokio::test]
async fn a_write_that_cannot_be_committed_is_neither_acknowledged_nor_seen() {
    let (_directory, engine, database) = start().await;
    // While the test holds the write lock, nothing can be committed.
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (write, read) = (create(&engine, "lost"), names(&engine));
    let refuse = "CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT RAISE(FAIL, 'disk is full'); END";
    database.execute_batch(&format!("{refuse}; COMMIT")).unwrap();
    assert!(write.await.unwrap_err().to_string().contains("disk is full"));
    assert!(read.await.is_err(), "the read saw the write, so it must fail with it");
    assert_eq!(names_once_reloaded(&engine).await, "before default");

    database.execute_batch("DROP TRIGGER full").unwrap();
    create(&engine, "after").await.unwrap();
    assert_eq!(names(&engine).await.unwrap(), "after before default");
    engine.stop().await;
}

#[tokio::test]
async fn a_panic_drops_the_half_made_change_and_the_links() {
    let (_directory, engine, _database) = start().await;
    let (_, mut inbox) = engine.links.open();
    let outcome = engine.decide(|control, _| {
        control.ensure_cluster("half", None, Vec::new()).unwrap();
        panic!("a fault that this test provokes");
    });
    assert!(outcome.await.is_err());
    assert_eq!(names_once_reloaded(&engine).await, "before default");
    assert!(inbox.recv().await.is_none());
    engine.stop().await;
}

#[tokio::test]
async fn a_leader_whose_time_is_up_reads_nothing_and_cannot_be_revived() {
    let later = Instant::now() + Duration::from_secs(3600);
    let lease = LocalLease::leased(1, later);
    let (_directory, engine, _database) = start_with(lease.clone(), Control::tick).await;
    assert_eq!(names(&engine).await.unwrap(), "before default");
    lease.set_end(Instant::now());
    lease.set_end(later);
    assert!(names(&engine).await.unwrap_err().to_string().contains("no longer leads"));
    assert!(!engine.is_serving());
    engine.stop().await;
}

#[tokio::test]
async fn a_panic_in_a_read_drops_nothing() {
    let (_directory, engine, _database) = start().await;
    let (_, inbox) = engine.links.open();
    let pending = create(&engine, "kept");
    let outcome: Result<(), _> = engine.view(|_, _| panic!("a fault that this test provokes")).await;
    assert!(outcome.unwrap_err().to_string().contains("internal fault"));
    pending.await.unwrap();
    assert_eq!(names(&engine).await.unwrap(), "before default kept");
    assert!(!inbox.is_closed());
    engine.stop().await;
}

#[tokio::test]
async fn the_scheduler_rests_longer_after_each_panic_while_requests_are_served() {
    let (_directory, engine, _database) = start().await;
    for _ in 0..3 {
        let outcome: Result<(), _> = engine.decide(|_, _| panic!("a fault that this test provokes")).await;
        assert!(outcome.is_err());
        names_once_reloaded(&engine).await;
    }
    assert_eq!(engine.state.lock().commit_loop.pause_after_panic(), Duration::from_secs(4));
    create(&engine, "meanwhile").await.unwrap();
    engine.stop().await;
}

#[tokio::test]
async fn a_panic_in_the_scheduler_drops_the_batch_and_the_links_and_the_engine_goes_on() {
    let tick = |control: &mut Control, now| {
        control.tick(now);
        assert!(control.cluster("fatal").is_err(), "a fault that this test provokes");
    };
    let (_directory, engine, _database) = start_with(LocalLease::permanent(), tick).await;
    let (_, mut inbox) = engine.links.open();
    assert!(create(&engine, "fatal").await.unwrap_err().to_string().contains("internal fault"));
    assert!(inbox.recv().await.is_none());
    assert_eq!(names_once_reloaded(&engine).await, "before default");
    create(&engine, "after").await.unwrap();
    assert!(engine.is_serving());
    engine.stop().await;
}
