//! What holds on either database.

use std::collections::BTreeSet;

use stowline_model::event::{EventKind, ServiceEvent};
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::record::{Changes, Family, Launch, Receipt, Record, RecordKey, Task, TaskFilter};
use stowline_model::service::{History, ServiceKey};
use stowline_model::short_id::ShortIds;
use stowline_model::time::Timestamp;
use stowline_store::Error;
use stowline_store::sql::Value;

use crate::backup::{
    a_backup_is_of_one_moment_while_commits_go_on, a_restore_that_is_refused_or_fails_leaves_the_old_store,
};
use crate::unknown::{
    a_row_of_an_unknown_kind_or_table_survives_commits_a_backup_and_a_restore,
    a_row_with_an_unknown_member_is_refused_by_name_and_left_as_it_is,
};
use crate::{Place, audit_entry, counters, launch, set_counter, task};

macro_rules! on_both {
    ($($test:ident,)*) => {
        on_both!(sqlite: $($test)*);
        on_both!(postgres: $($test)*);
    };
    ($place:ident: $($test:ident)*) => {
        mod $place {
            $(#[test]
            fn $test() {
                crate::Place::$place().inspect(super::$test);
            })*
        }
    };
}

on_both! {
    a_backup_is_of_one_moment_while_commits_go_on,
    a_restore_that_is_refused_or_fails_leaves_the_old_store,
    a_reopened_store_loads_its_identity_and_live_tasks_and_finds_ended_ones,
    a_commit_that_fails_leaves_nothing_behind,
    a_row_of_an_unknown_kind_or_table_survives_commits_a_backup_and_a_restore,
    a_row_with_an_unknown_member_is_refused_by_name_and_left_as_it_is,
    stopped_tasks_are_listed_by_filter_and_in_pages_and_filters_stay_text,
    tasks_are_found_by_the_start_of_their_ids,
    pruning_takes_old_tasks_their_last_launch_and_expired_receipts_in_bounded_passes,
    a_service_keeps_its_newest_hundred_events_until_it_is_forgotten,
    a_large_commit_is_whole_and_the_last_change_of_a_row_wins,
    keys_may_be_any_text_and_load_in_byte_order,
    the_audit_log_is_read_newest_first_in_pages_and_pruned_in_passes,
    the_first_writer_of_a_constant_wins_unless_it_is_put,
    logs_are_read_and_state_is_committed_beside_an_open_log_write,
    it_is_used_and_dropped_inside_an_async_runtime,
}

fn a_reopened_store_loads_its_identity_and_live_tasks_and_finds_ended_ones(place: &Place) {
    let mut store = place.open("first");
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

    let store = place.open("second");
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

fn a_commit_that_fails_leaves_nothing_behind(place: &Place) {
    let mut store = place.open("first");
    let records = vec![(RecordKey::Counters, Some(counters(9)))];
    let clash = Changes { records, launches: vec![launch(1, "a"), launch(1, "b")], ..Changes::default() };
    assert!(store.commit(&clash).is_err());
    assert_eq!(store.load().unwrap().records, []);
}

fn stopped_tasks_are_listed_by_filter_and_in_pages_and_filters_stay_text(place: &Place) {
    let mut store = place.open("first");
    let odd = "x' OR '1'='1\0";
    let tasks = vec![task(1, 1, Some(5)), task(3, 1, None), task(4, 1, Some(5)), task(5, 2, Some(5))];
    store
        .commit(&Changes { launches: vec![launch(1, odd), launch(2, "b")], tasks, ..Changes::default() })
        .unwrap();
    let list = |cluster: &str, by: Option<&str>, after: Option<u64>, limit| {
        let filter =
            TaskFilter { cluster: cluster.into(), started_by: by.map(Into::into), ..TaskFilter::default() };
        let ids = store.reader().unwanted_tasks(&filter, after.map(|n| TaskId::new(n, 7)), limit).unwrap();
        ids.iter().map(|id| id.sequence()).collect::<Vec<_>>()
    };
    assert_eq!(list("default", None, None, 2), [1, 4]);
    assert_eq!(list("default", None, Some(4), 2), [5]);
    assert_eq!(list("default", Some(odd), None, 9), [1, 4]);
    assert_eq!(list("default", Some(odd), Some(1), 9), [4]);
    let by_group =
        TaskFilter { cluster: "default".into(), group: Some("group".into()), ..TaskFilter::default() };
    let newest = |before: Option<u64>| {
        let ids =
            store.reader().latest_unwanted_tasks(&by_group, before.map(|n| TaskId::new(n, 7)), 2).unwrap();
        ids.iter().map(|id| id.sequence()).collect::<Vec<_>>()
    };
    assert_eq!([newest(None), newest(Some(4)), newest(Some(9))], [vec![5, 4], vec![1], vec![5, 4]]);
    assert!(list("other", None, None, 9).is_empty());
}

fn tasks_are_found_by_the_start_of_their_ids(place: &Place) {
    let mut store = place.open("first");
    let (reader, short) = (store.reader(), ShortIds::of(&crate::identity("first")));
    assert_eq!(reader.tasks_by_prefix("default", "abc", 10).unwrap(), []);
    let id = |sequence: u64| short.task(sequence, sequence.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    // Every third has been pruned, and every seventh is in another cluster.
    let made = (5..900).filter(|n| n % 3 != 0);
    let tasks = Vec::from_iter(
        made.map(|n| Task { id: id(n), ..task(n, 1 + u64::from(n % 7 == 0), (n % 2 == 0).then_some(9)) }),
    );
    let launches =
        vec![launch(1, "a"), Launch { cluster: "lab".into(), ..Launch::clone(&launch(2, "a")) }.into()];
    store.commit(&Changes { launches, tasks: tasks.clone(), ..Changes::default() }).unwrap();

    for sequence in [1, 5, 7, 38, 39, 40, 41, 49, 500, 899, 900, 5000] {
        for length in [1, 2, 3, 8, 9, 31] {
            let prefix = &id(sequence).to_string()[..length];
            let matching =
                tasks.iter().rev().filter(|task| task.launch == 1 && task.id.to_string().starts_with(prefix));
            let expected = Vec::from_iter(matching.map(|task| task.id).take(10));
            assert_eq!(reader.tasks_by_prefix("default", prefix, 10).unwrap(), expected, "{prefix}");
        }
    }
    assert_eq!(reader.tasks_by_prefix("default", "%", 10).unwrap(), []);
}

fn pruning_takes_old_tasks_their_last_launch_and_expired_receipts_in_bounded_passes(place: &Place) {
    let mut store = place.open("first");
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
    assert_eq!(["tasks", "launches", "receipts"].map(|table| place.count(table)), [2, 1, 0]);
}

fn a_service_keeps_its_newest_hundred_events_until_it_is_forgotten(place: &Place) {
    let mut store = place.open("first");
    let event = |sequence| {
        History::Event(ServiceEvent { sequence, at: Timestamp(0), kind: EventKind::Text(String::new()) })
    };
    let history = (1..=130).map(|n| (ServiceKey(1), event(n))).chain([(ServiceKey(2), event(1))]).collect();
    store.commit(&Changes { history, ..Changes::default() }).unwrap();
    let reader = store.reader();
    let kept = |key| reader.events(ServiceKey(key)).unwrap().iter().map(|e| e.sequence).collect::<Vec<_>>();
    assert_eq!(kept(1), (31..=130).rev().collect::<Vec<_>>());
    store.commit(&Changes { history: vec![(ServiceKey(1), History::Forget)], ..Changes::default() }).unwrap();
    assert_eq!((kept(1), kept(2)), (vec![], vec![1]));
}

fn a_large_commit_is_whole_and_the_last_change_of_a_row_wins(place: &Place) {
    let mut store = place.open("first");
    let mut tasks: Vec<_> = (1..=5000).map(|sequence| task(sequence, 1, None)).collect();
    let moved = Task { instance: InstanceId::new(0, 0), ..task(1, 1, Some(5)) };
    tasks.push(moved.clone());
    let event =
        |message: &str| ServiceEvent { sequence: 1, at: Timestamp(0), kind: EventKind::Text(message.into()) };
    let history = [History::Event(ServiceEvent { sequence: 2, ..event("gone") }), History::Forget]
        .into_iter()
        .chain(["old", "new"].map(|message| History::Event(event(message))));
    let changes = Changes {
        records: [None, Some(counters(1)), Some(counters(2))]
            .map(|record| (RecordKey::Counters, record))
            .into(),
        launches: vec![launch(1, "a"), launch(2, "b")],
        tasks: tasks.clone(),
        history: history.map(|entry| (ServiceKey(1), entry)).collect(),
        ..Changes::default()
    };
    store.commit(&changes).unwrap();
    let loaded = store.load().unwrap();
    assert_eq!((loaded.records, &loaded.tasks[..]), (vec![counters(2)], &tasks[1..5000]));
    assert_eq!(store.reader().events(ServiceKey(1)).unwrap(), [event("new")]);

    let placed = Task { instance: InstanceId::new(9, 7), ..moved };
    store.commit(&Changes { tasks: vec![placed.clone()], ..Changes::default() }).unwrap();
    let filter = TaskFilter {
        cluster: "default".into(),
        instance: Some(placed.instance),
        started_by: Some("a".into()),
        ..TaskFilter::default()
    };
    assert_eq!(store.reader().unwanted_tasks(&filter, None, 9).unwrap(), [placed.id]);
}

fn keys_may_be_any_text_and_load_in_byte_order(place: &Place) {
    let mut store = place.open("first");
    let long: String = (0..4000u32).map(|n| format!("{:x}", n.wrapping_mul(2_654_435_761))).collect();
    let names = ["\0", "\u{1}", &long, "B", "_", "a", "a\0b", "é"];
    let family = |name: &str| Record::Family(Family { name: name.into(), last_revision: 1 });
    let records = names.iter().rev().map(|&name| (RecordKey::Family(name.into()), Some(family(name))));
    store.commit(&Changes { records: records.collect(), ..Changes::default() }).unwrap();
    assert_eq!(store.load().unwrap().records, names.map(family));
    let records = vec![(RecordKey::Family("a\0b".into()), None)];
    store.commit(&Changes { records, ..Changes::default() }).unwrap();
    assert_eq!(place.count("records"), 7);
}

fn the_audit_log_is_read_newest_first_in_pages_and_pruned_in_passes(place: &Place) {
    let mut store = place.open("first");
    for times in [1..=1000, 1001..=1200] {
        store.commit(&Changes { audit: times.map(audit_entry).collect(), ..Changes::default() }).unwrap();
    }
    let reader = store.reader();
    let page = reader.audit(None, None, 2).unwrap();
    assert_eq!(page, [(1200, audit_entry(1200)), (1199, audit_entry(1199))]);
    assert_eq!(reader.audit(Some(Timestamp(1198)), Some(page[1].0), 9).unwrap(), [(1198, audit_entry(1198))]);
    assert_eq!(reader.audit(None, Some(u64::MAX), 2).unwrap(), page);
    assert!(store.prune_audit(Timestamp(1199)).unwrap());
    assert!(!store.prune_audit(Timestamp(1199)).unwrap());
    assert_eq!(reader.audit(None, None, 9).unwrap(), page);
}

fn the_first_writer_of_a_constant_wins_unless_it_is_put(place: &Place) {
    let constants = place.open("first").constants();
    assert_eq!(constants.get("ca").unwrap(), None);
    let seen: BTreeSet<_> = std::thread::scope(|scope| {
        let writers = ["a", "b", "c"].map(|value| scope.spawn(|| constants.get_or_put("ca", value).unwrap()));
        writers.map(|writer| writer.join().unwrap()).into()
    });
    assert_eq!(seen, BTreeSet::from_iter(constants.get("ca").unwrap()));
    constants.put("ca", "new\0").unwrap();
    assert_eq!(place.open("second").constants().get_or_put("ca", "late").unwrap(), "new\0");
}

fn logs_are_read_and_state_is_committed_beside_an_open_log_write(place: &Place) {
    let mut store = place.open("first");
    let logs = store.log_database().unwrap();
    logs.write(|sql| sql.execute("CREATE TABLE log_test (n BIGINT, words TEXT, data BYTEA)", &[])).unwrap();
    let rows = vec![vec![1.into(), "a\0".into(), Value::Bytes(vec![0, 255])], vec![Value::Null; 3]];
    let all = || logs.read(|sql| sql.query("SELECT * FROM log_test", &[])).unwrap();
    logs.write(|sql| {
        sql.insert("log_test", "n, words, data", rows.clone(), "")?;
        assert!(all().is_empty());
        store.commit(&set_counter(1))
    })
    .unwrap();
    assert_eq!(all(), rows);
    let failed = logs.write(|sql| sql.execute("DELETE FROM log_test", &[]).and(Err::<(), _>(Error::Deposed)));
    assert!(failed.is_err());
    assert_eq!(all(), rows);
}

fn it_is_used_and_dropped_inside_an_async_runtime(place: &Place) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let mut store = place.open("first");
        store.commit(&set_counter(3)).unwrap();
        assert_eq!(store.load().unwrap().records, [counters(3)]);
    });
}
