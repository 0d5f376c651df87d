//! Typed tables: their limits, indexes, deadlines and cold rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stowline_control::{Control, LoadError, TableFull, TableType};
use stowline_model::id::StoreIdentity;
use stowline_model::record::{Record, RecordKey, Snapshot};
use stowline_model::table::{Cold, Index, Limit, Row, StoredRow};
use stowline_model::time::Timestamp;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Book {
    title: String,
    author: String,
    due_at: Option<Timestamp>,
    pages: Vec<Cold<String>>,
}

const BY_AUTHOR: Index<Book> = Index { name: "author", value: |book| book.author.clone() };

impl Row for Book {
    const TABLE: &'static str = "books";
    const LIMIT: Limit = Limit { rows: 3, bytes: 10_000 };
    const INDEXES: &'static [Index<Self>] = &[BY_AUTHOR];
    type Key = String;
    type Cold = String;

    fn key(&self) -> String {
        self.title.clone()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        self.due_at
    }

    fn cold_rows(&mut self) -> Vec<&mut Cold<String>> {
        self.pages.iter_mut().collect()
    }
}

fn book(title: &str, author: &str, pages: &[&str]) -> Book {
    let pages = pages.iter().map(|&page| Cold::new(&page.to_owned())).collect();
    Book { title: title.into(), author: author.into(), due_at: None, pages }
}

#[derive(Default)]
struct Disk {
    records: BTreeMap<RecordKey, Option<Record>>,
    rows: BTreeMap<(&'static str, String), Option<String>>,
    cold_rows: BTreeMap<u64, Option<String>>,
}

impl Disk {
    fn load(&self) -> Result<Control, LoadError> {
        let rows = self.rows.iter().filter_map(|((table, key), body)| {
            Some(StoredRow { table: (*table).into(), key: key.clone(), body: body.clone()? })
        });
        let snapshot = Snapshot {
            identity: StoreIdentity { id: "store".into(), incarnation: "first".into() },
            records: self.records.values().flatten().cloned().collect(),
            rows: rows.collect(),
            launches: Vec::new(),
            tasks: Vec::new(),
        };
        Control::load(snapshot, &[TableType::of::<Book>()], Default::default(), 1, Timestamp(0))
    }

    /// Commits what has changed, and loads the core again from that.
    fn restart(&mut self, control: &mut Control) {
        let changes = control.take_batch().changes;
        self.records.extend(changes.records);
        self.rows.extend(changes.tables.rows);
        self.cold_rows.extend(changes.tables.cold_rows);
        *control = self.load().unwrap();
    }

    fn pages(&self) -> String {
        let pages = self.cold_rows.iter().filter_map(|(id, body)| Some(format!("{id}={}", body.as_ref()?)));
        Vec::from_iter(pages).join(" ").replace('"', "")
    }
}

fn fresh() -> (Disk, Control) {
    let disk = Disk::default();
    let control = disk.load().unwrap();
    (disk, control)
}

fn titles(control: &Control) -> String {
    Vec::from_iter(control.table::<Book>().rows(None).map(|book| book.title.as_str())).join(" ")
}

#[test]
fn a_full_table_refuses_whole_writes_until_something_is_removed() {
    let ((mut disk, mut control), large) = (fresh(), "x".repeat(6000));
    control.put_row(book("a", "", &[&large])).unwrap();
    disk.restart(&mut control);
    assert_eq!(control.put_row(book("b", "", &[&large])).unwrap_err(), TableFull::Bytes(10_000));
    assert!(!control.has_changes());
    for title in ["b", "c", "c"] {
        control.put_row(book(title, "", &["small"])).unwrap();
    }
    assert_eq!(control.put_row(book("d", "", &[])).unwrap_err(), TableFull::Rows(3));
    control.delete_row::<Book>(&"a".into());
    control.put_row(book("d", "", &[&large])).unwrap();
    assert_eq!(titles(&control), "b c d");

    control.put_row_past_limit(book("b", "", &[&large, "more"]));
    control.put_row(book("b", "", &[&large])).expect("a table that is past its limit may shrink");
}

#[test]
fn an_index_follows_every_change_and_a_restart() {
    let (mut disk, mut control) = fresh();
    for (title, author) in [("c", "ann"), ("a", "bob"), ("b", "ann"), ("a", "ann"), ("b", "bob")] {
        control.put_row(book(title, author, &[])).unwrap();
    }
    let by = |control: &Control, author| {
        String::from_iter(control.table::<Book>().find(&BY_AUTHOR, author).map(|book| book.title.as_str()))
    };
    assert_eq!(["ann", "bob"].map(|author| by(&control, author)), ["ac", "b"]);
    disk.restart(&mut control);
    control.delete_row::<Book>(&"b".into());
    control.put_row(book("b", "cyd", &[])).unwrap();
    assert_eq!(["ann", "bob", "cyd"].map(|author| by(&control, author)), ["ac", "", "b"]);
}

#[test]
fn a_row_goes_with_its_cold_rows_at_its_deadline_unless_that_was_lifted() {
    for restarts in [false, true] {
        let (mut disk, mut control) = fresh();
        for (title, due_at) in [("late", Some(1000)), ("soon", Some(999)), ("kept", Some(5)), ("kept", None)]
        {
            control.put_row(Book { due_at: due_at.map(Timestamp), ..book(title, "", &[title]) }).unwrap();
        }
        if restarts {
            disk.restart(&mut control);
        }
        assert_eq!(control.next_deadline(), Some(Timestamp(999)));
        for (now, expected) in [(998, "kept late soon"), (999, "kept late"), (5000, "kept")] {
            control.tick(Timestamp(now));
            assert_eq!(titles(&control), expected);
        }
        disk.restart(&mut control);
        assert_eq!((titles(&control), disk.pages()), ("kept".into(), "4=kept".into()));
    }
}

#[test]
fn a_cold_row_lasts_while_its_row_lists_it_and_its_id_is_never_used_again() {
    let (mut disk, mut control) = fresh();
    let mut edited = Book::clone(&control.put_row(book("a", "", &["one", "two"])).unwrap());
    disk.restart(&mut control);
    let dropped = edited.pages.pop().unwrap();
    control.put_row(edited.clone()).unwrap();
    disk.restart(&mut control);
    assert_eq!(disk.pages(), "1=one");

    edited.pages.push(Cold::new(&"new".to_owned()));
    control.put_row(edited.clone()).unwrap();
    for cold in [&edited.pages[0], &dropped] {
        control.rewrite_cold_row::<Book>(&edited.title, cold, &"ONE".to_owned());
    }
    disk.restart(&mut control);
    assert_eq!(disk.pages(), "1=ONE 3=new");
}

#[test]
fn a_second_change_to_one_row_is_noticed_for_the_audit_log() {
    let (_, mut control) = fresh();
    let mut delete = |title: &str| {
        control.put_row(book("a", "", &[])).unwrap();
        control.noting_change(|control| control.delete_row::<Book>(&title.into())).1
    };
    assert_eq!([delete("a"), delete("absent")], [true, false]);
}

#[test]
fn an_unknown_table_is_left_alone_and_an_unknown_member_is_refused() {
    let (mut disk, mut control) = fresh();
    disk.rows.insert(("films", "a".into()), Some("not even JSON".into()));
    control.put_row(book("a", "", &[])).unwrap();
    disk.restart(&mut control);
    assert!(titles(&control) == "a" && !control.has_changes());
    assert_eq!(Vec::from_iter(control.unknown_tables()), ["films"]);

    let body = r#"{"title": "b", "author": "", "pages": [{"id": 1, "bytes": 1, "colour": "red"}]}"#;
    disk.rows.insert(("books", "b".into()), Some(body.into()));
    let error = disk.load().err().unwrap().to_string();
    assert!(error.contains("table/books/b has the member pages.0.colour"), "{error}");
}
