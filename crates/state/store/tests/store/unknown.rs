//! A store that a later release has written to loses nothing under this one.

use stowline_model::record::{Changes, Family, Record, RecordKey};
use stowline_model::table::StoredRow;

use crate::backup::{copy, restore};
use crate::{Place, counters, launch, set_counter, task};

pub(crate) fn a_row_of_an_unknown_kind_or_table_survives_commits_a_backup_and_a_restore(place: &Place) {
    const BODY: &str = r#"{"gadget": {"size":  1.50}}"#;
    let mut store = place.open("first");
    place.sql(&format!("INSERT INTO records VALUES ('gadget/a', '{BODY}')"));
    let mut changes = set_counter(1);
    changes.tables.rows.insert(("widgets", "a/b".into()), Some(BODY.into()));
    changes.tables.cold_rows.extend([(1, Some(BODY.into())), (2, None)]);
    store.commit(&changes).unwrap();
    assert_eq!(store.load().unwrap().records, [counters(1)]);
    let file = copy(&store);
    drop(store);
    restore(place, &file, true).unwrap();
    assert_eq!(place.sql("SELECT body FROM records WHERE key = 'gadget/a'"), BODY);
    let store = place.open("unused");
    let row = StoredRow { table: "widgets".into(), key: "a/b".into(), body: BODY.into() };
    assert_eq!(store.load().unwrap().rows, [row]);
    assert_eq!(store.reader().cold_rows(&[1, 2]).unwrap(), [(1, BODY.into())].into());
}

pub(crate) fn a_row_with_an_unknown_member_is_refused_by_name_and_left_as_it_is(place: &Place) {
    let mut store = place.open("first");
    let family = Record::Family(Family { name: "web".into(), last_revision: 1 });
    let records = vec![(RecordKey::Family("web".into()), Some(family))];
    let (launches, tasks) = (vec![launch(1, "by")], vec![task(2, 1, None)]);
    store.commit(&Changes { records, launches, tasks, ..Changes::default() }).unwrap();
    for (table, known, words) in [
        ("records", "last_revision", "family/web has the member later,"),
        ("launches", "containers", "launch/1 has the member spec.later,"),
        ("tasks", "launch", "task/2 has the member later,"),
    ] {
        let (before, after) = (format!(r#""{known}":"#), format!(r#""later":[1],"{known}":"#));
        place.sql(&format!("UPDATE {table} SET body = replace(body, '{before}', '{after}')"));
        let mut errors = vec![store.load().unwrap_err()];
        // A restore rewrites records and tasks, but no launch.
        if table != "launches" {
            errors.push(restore(&Place::sqlite().unwrap(), &copy(&store), false).unwrap_err());
        }
        for error in errors.iter().map(ToString::to_string) {
            assert!(error.contains(words) && error.contains("run the newer release"), "{error}");
        }
        assert!(place.sql(&format!("SELECT body FROM {table}")).contains(&after));
        place.sql(&format!("UPDATE {table} SET body = replace(body, '{after}', '{before}')"));
        store.load().unwrap();
    }
}
