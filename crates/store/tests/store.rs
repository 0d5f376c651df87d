//! The store, on real SQLite files.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::sync::Arc;

use rusqlite::Connection;
use stowline_model::id::{InstanceId, StoreIdentity, TaskId};
use stowline_model::observation::{Stop, StopCode};
use stowline_model::record::{Changes, Counters, Launch, Receipt, Record, RecordKey, Task, TaskFilter};
use stowline_model::service::{Event, History, ServiceKey};
use stowline_model::time::Timestamp;
use stowline_store::{Error, FORMAT_VERSION, Store};
use tempfile::TempDir;

fn open(directory: &TempDir, name: &str) -> Result<Store, Error> {
    Store::open(directory.path(), &StoreIdentity { id: name.into(), incarnation: name.into() })
}

fn fresh() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let store = open(&directory, "first").unwrap();
    (directory, store)
}

fn launch(key: u64, started_by: &str) -> Arc<Launch> {
    Arc::new(Launch {
        key,
        cluster: "default".into(),
        owner: None,
        spec: Arc::default(),
        demand: Default::default(),
        group: "group".into(),
        started_by: Some(started_by.into()),
        launch_type: "EC2".into(),
        tags: vec![],
        details: Default::default(),
    })
}

fn task(sequence: u64, launch: u64, ended_at: Option<i64>) -> Task {
    Task {
        stop: ended_at.map(|_| Stop { code: StopCode::UserInitiated, reason: "asked".into() }),
        ended_at: ended_at.map(Timestamp),
        ..Task::new(TaskId::new(sequence, 7), launch, InstanceId::new(1, 7), Timestamp(1))
    }
}

fn counters(task: u64) -> Record {
    Record::Counters(Counters { task, ..Counters::default() })
}

#[test]
fn a_reopened_store_loads_its_identity_and_live_tasks_and_finds_ended_ones() {
    let (directory, mut store) = fresh();
    let launches = vec![launch(1, "a"), launch(2, "b")];
    let records = vec![(RecordKey::Counters, Some(counters(2)))];
    store
        .commit(&Changes {
            records,
            launches,
            tasks: vec![task(1, 1, None), task(2, 2, None)],
            ..Changes::default()
        })
        .unwrap();
    store.commit(&Changes { tasks: vec![task(1, 1, Some(50))], ..Changes::default() }).unwrap();
    drop(store);

    let store = open(&directory, "second").unwrap();
    let loaded = store.load().unwrap();
    assert_eq!((loaded.identity.id.as_str(), loaded.records), ("first", vec![counters(2)]));
    assert_eq!(
        (loaded.tasks, loaded.launches),
        (vec![task(2, 2, None)], vec![Launch::clone(&launch(2, "b"))])
    );
    let reader = store.reader();
    assert_eq!(reader.task(TaskId::new(1, 7)).unwrap().unwrap().task, task(1, 1, Some(50)));
    assert_eq!(reader.task(TaskId::new(1, 8)).unwrap(), None, "the whole id must match");
    assert_eq!(reader.task(TaskId::new(u64::MAX, 7)).unwrap(), None);
}

#[test]
fn a_commit_that_fails_leaves_nothing_behind() {
    let (_directory, mut store) = fresh();
    let records = vec![(RecordKey::Counters, Some(counters(9)))];
    let clash = Changes { records, launches: vec![launch(1, "a"), launch(1, "b")], ..Changes::default() };
    assert!(store.commit(&clash).is_err());
    assert_eq!(store.load().unwrap().records, []);
}

#[test]
fn stopped_tasks_are_listed_by_filter_and_in_pages_and_filters_stay_text() {
    let (_directory, mut store) = fresh();
    let odd = "x' OR '1'='1";
    let tasks = vec![task(1, 1, Some(5)), task(2, 2, Some(5)), task(3, 1, None), task(4, 1, Some(5))];
    store
        .commit(&Changes { launches: vec![launch(1, odd), launch(2, "b")], tasks, ..Changes::default() })
        .unwrap();
    let list = |cluster: &str, by: Option<&str>, after: Option<u64>, limit| {
        let filter =
            TaskFilter { cluster: cluster.into(), started_by: by.map(Into::into), ..TaskFilter::default() };
        let ids = store.reader().unwanted_tasks(&filter, after.map(|n| TaskId::new(n, 7)), limit).unwrap();
        ids.iter().map(|id| id.sequence()).collect::<Vec<_>>()
    };
    assert_eq!(list("default", None, None, 2), [1, 2]);
    assert_eq!(list("default", None, Some(2), 2), [4]);
    assert_eq!(list("default", Some(odd), None, 9), [1, 4]);
    assert!(list("other", None, None, 9).is_empty());
}

#[test]
fn pruning_takes_old_tasks_their_last_launch_and_expired_receipts_in_bounded_passes() {
    let (directory, mut store) = fresh();
    let mut tasks: Vec<_> = (1..=1500).map(|sequence| task(sequence, 1, Some(10))).collect();
    tasks.extend([task(2001, 2, Some(10)), task(2002, 2, Some(30)), task(2003, 2, None)]);
    let receipt = Receipt {
        cluster: "default".into(),
        client_token: "t".into(),
        request_digest: "d".into(),
        expires_at: Timestamp(100),
        tasks: vec![],
        failures: Default::default(),
    };
    let launches = vec![launch(1, "a"), launch(2, "b")];
    store
        .commit(&Changes { launches, tasks, receipts: vec![receipt.clone()], ..Changes::default() })
        .unwrap();
    assert_eq!(store.reader().receipt("default", "t", Timestamp(99)).unwrap(), Some(receipt));
    assert_eq!(store.reader().receipt("default", "t", Timestamp(100)).unwrap(), None);

    assert!(store.prune(Timestamp(20), Timestamp(100)).unwrap());
    assert!(!store.prune(Timestamp(20), Timestamp(100)).unwrap());
    let database = Connection::open(directory.path().join("stowline.db")).unwrap();
    let count =
        |table| database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0));
    assert_eq!(["tasks", "launches", "receipts"].map(|table| count(table).unwrap()), [2, 1, 0]);
}

#[test]
fn a_second_store_on_the_directory_is_refused_until_the_first_is_gone() {
    let (directory, store) = fresh();
    assert!(matches!(open(&directory, "second"), Err(Error::InUse(_))));
    drop(store);
    assert!(open(&directory, "second").is_ok());
}

#[test]
fn a_newer_foreign_or_damaged_file_is_refused_and_left_as_it_is() {
    let refusal = |spoil: &dyn Fn(&std::path::Path)| {
        let (directory, store) = fresh();
        drop(store);
        let path = directory.path().join("stowline.db");
        spoil(&path);
        let before = fs::read(&path).unwrap();
        let error = open(&directory, "second").err().unwrap().to_string();
        assert_eq!(fs::read(&path).unwrap(), before);
        error
    };
    let set = |name: &'static str, value: u32| {
        move |path: &std::path::Path| {
            Connection::open(path).unwrap().pragma_update(None, name, value).unwrap()
        }
    };
    assert!(refusal(&set("user_version", FORMAT_VERSION + 1)).contains("run the newer release"));
    assert!(refusal(&set("application_id", 1)).contains("not a Stowline store"));
    assert!(
        refusal(&|path| fs::write(path, [b'x'; 4096]).unwrap())
            .contains("stowline.db: file is not a database")
    );
}

#[test]
fn a_service_keeps_its_newest_hundred_events_until_it_is_forgotten() {
    let (_directory, mut store) = fresh();
    let event = |sequence| History::Event(Event { sequence, at: Timestamp(0), message: String::new() });
    let history = (1..=130).map(|n| (ServiceKey(1), event(n))).chain([(ServiceKey(2), event(1))]).collect();
    store.commit(&Changes { history, ..Changes::default() }).unwrap();
    let reader = store.reader();
    let kept = |key| reader.events(ServiceKey(key)).unwrap().iter().map(|e| e.sequence).collect::<Vec<_>>();
    assert_eq!(kept(1), (31..=130).rev().collect::<Vec<_>>());
    store.commit(&Changes { history: vec![(ServiceKey(1), History::Forget)], ..Changes::default() }).unwrap();
    assert_eq!((kept(1), kept(2)), (vec![], vec![1]));
}
