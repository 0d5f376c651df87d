//! Backups, from and into either database.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};
use stowline_model::capacity::{GroupSpec, NodeGroup};
use stowline_model::event::{EventKind, ServiceEvent};
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::record::{Changes, Record, RecordKey, Task};
use stowline_model::service::{History, ServiceKey};
use stowline_model::time::Timestamp;
use stowline_store::backup::{self, Renewal};
use stowline_store::{Error, Store};
use tempfile::TempDir;

use crate::{LONG, Place, audit_entry, connect, counters, identity, launch, lead, set_counter, task};

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const RENEWAL: Renewal<'_> = Renewal {
    incarnation: "renewed",
    now: NOW,
    constants: &[("restored", "yes")],
    credential_constants: &[],
};

fn waiting() -> Task {
    Task { instance: InstanceId::UNPLACED, ..task(2, 1, None) }
}

fn fill(store: &mut Store) {
    let event =
        ServiceEvent { sequence: 1, at: Timestamp(0), kind: EventKind::Text("a\0\r\n\u{1}é".into()) };
    let changes = Changes {
        launches: vec![launch(1, "by\0")],
        tasks: (1..=3000).map(|sequence| task(sequence, 1, (sequence > 2).then_some(5))).collect(),
        history: vec![(ServiceKey(1), History::Event(event))],
        audit: vec![audit_entry(1)],
        ..set_counter(3000)
    };
    store.commit(&changes).unwrap();
    let group = NodeGroup {
        spec: GroupSpec { name: "pool".into(), ..GroupSpec::default() },
        revision: 1,
        desired: 0,
        automatic: false,
        held: false,
        learned: None,
        back_off: None,
        events: vec![],
        created_at: NOW,
        deleted_at: None,
    };
    let records = vec![(RecordKey::NodeGroup("pool".into()), Some(Record::NodeGroup(group.into())))];
    store.commit(&Changes { records, tasks: vec![waiting()], ..Changes::default() }).unwrap();
    store.constants().put("sealed", "text").unwrap();
}

pub(crate) fn copy(store: &Store) -> String {
    let mut file = Vec::new();
    store.reader().backup(&mut file, true, NOW).unwrap();
    String::from_utf8(file).unwrap()
}

fn small_backup() -> String {
    let mut store = Place::sqlite().map(|place| (place.open("backed up"), place)).unwrap();
    store.0.commit(&set_counter(1)).unwrap();
    copy(&store.0)
}

pub(crate) fn restore(place: &Place, file: &str, replace: bool) -> Result<(), Error> {
    let file = file.as_bytes();
    match place {
        Place::Directory(directory) => {
            backup::restore_directory(file, directory.path(), replace, &[], &RENEWAL).map(drop)
        }
        Place::Postgres(server) => {
            backup::restore_postgres(file, &server.url(), Default::default(), replace, &RENEWAL).map(drop)
        }
    }
}

/// Gives an edited backup the checksum that its lines need.
fn with_checksum(file: &str) -> String {
    let lines = &file[..file.rfind("sha256 ").unwrap()];
    format!("{lines}sha256 {}\n", hex::encode(Sha256::digest(lines)))
}

#[test]
fn a_store_moves_to_postgresql_and_back_whole_under_a_new_incarnation() {
    let (Some(first), Some(middle), Some(last)) = (Place::sqlite(), Place::postgres(), Place::sqlite())
    else {
        return;
    };
    let mut original = first.open("first");
    fill(&mut original);
    let (mut file, mut last_id) = (copy(&original), 3000);
    for place in [&middle, &last] {
        restore(place, &file, false).unwrap();
        let store = place.open("unused");
        let (loaded, reader) = (store.load().unwrap(), store.reader());
        assert_eq!((loaded.identity.id.as_str(), loaded.identity.incarnation.as_str()), ("first", "renewed"));
        assert_eq!(loaded.tasks, [Task { restored: true, ..task(1, 1, None) }, waiting()]);
        let [Record::Counters(counters), Record::NodeGroup(group)] = &loaded.records[..] else {
            panic!("{:?}", loaded.records)
        };
        assert!(group.held && counters.restored_at == Some(NOW));
        assert!(counters.task > last_id + (1 << 31) && counters.machine >= NOW.0 as u64 * 1000);
        let ended = TaskId::new(3000, 7);
        assert_eq!(reader.task(ended).unwrap(), original.reader().task(ended).unwrap());
        assert_eq!(reader.events(ServiceKey(1)).unwrap(), original.reader().events(ServiceKey(1)).unwrap());
        assert_eq!(reader.audit(None, None, 9).unwrap(), [(1, audit_entry(1))]);
        assert_eq!(
            ["sealed", "restored"].map(|name| store.constants().get(name).unwrap().unwrap()),
            ["text", "yes"]
        );
        assert_eq!(place.count("tasks"), 3000);
        (file, last_id) = (copy(&store), counters.task);
    }
}

pub(crate) fn a_backup_is_of_one_moment_while_commits_go_on(place: &Place) {
    /// This writer commits whenever it is written to.
    struct CommittingWriter(Store, u64, Vec<u8>);
    impl std::io::Write for CommittingWriter {
        fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
            if line.starts_with(b"{") {
                self.1 += 1;
                let (launches, tasks) = (vec![launch(self.1, "")], vec![task(self.1, self.1, None)]);
                self.0.commit(&Changes { launches, tasks, ..set_counter(self.1) }).unwrap();
            }
            self.2.write(line)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut out = CommittingWriter(place.open("first"), 0, Vec::new());
    out.0.reader().backup(&mut out, false, NOW).unwrap();
    let file = String::from_utf8(out.2).unwrap();
    let other = Place::sqlite().unwrap();
    restore(&other, &file, false).unwrap();
    let tasks = other.count("tasks");
    assert!(0 < tasks && tasks < place.count("tasks") && tasks == other.count("launches"));
    assert!(file.contains(&format!("\\\"task\\\":{tasks}")), "{file}");
}

pub(crate) fn a_restore_that_is_refused_or_fails_leaves_the_old_store(place: &Place) {
    let good = small_backup();
    place.open("old").commit(&set_counter(7)).unwrap();
    let identity_row = good.lines().find(|line| line.starts_with("[\"backed up")).unwrap();
    let edited = |from: &str, to: &str| with_checksum(&good.replacen(from, to, 1));
    assert!(matches!(restore(place, &good, false), Err(Error::Occupied(_))));
    for (file, words) in [
        (good[..good.len() - 9].to_owned(), "cut short"),
        (good.replace("backed up", "backed op"), "checksum"),
        (edited("\"identity\"", "\"lease\""), "damaged at line 3"),
        (edited("\"incarnation\"", "\"id) VALUES (1); --\""), "damaged at line 3"),
        (format!("\u{feff}{good}"), "a byte-order mark on line 1"),
        (edited(identity_row, "[1]"), "damaged at line 4"),
        (edited(&format!("{identity_row}\n"), ""), "its identity is missing"),
        (edited("{\\\"counters", "{\\\"unheard of"), "a stored record is damaged"),
    ] {
        let error = restore(place, &file, true).unwrap_err().to_string();
        assert!(error.contains(words), "{words}: {error}");
    }
    let loaded = place.open("unused").load().unwrap();
    assert_eq!((loaded.identity, loaded.records), (identity("old"), vec![counters(7)]));

    restore(place, &good.replace('\n', "\r\n"), true).unwrap();
    assert_eq!(place.open("unused").load().unwrap().identity.id, "backed up");
}

#[test]
fn every_cut_and_every_changed_byte_is_noticed() {
    let good = small_backup().into_bytes();
    backup::inspect(&good[..]).unwrap();
    for at in 0..good.len() {
        assert!(backup::inspect(&good[..at]).is_err(), "cut at {at}");
        let mut changed = good.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(backup::inspect(&changed[..]).is_err(), "changed at {at}");
    }
    assert!(backup::inspect(&[&good[..], &good[..]].concat()[..]).is_err());
}

#[test]
fn a_foreign_or_newer_file_is_told_apart_from_a_damaged_one() {
    let good = small_backup();
    let edited = |from: &str, to: &str| with_checksum(&good.replacen(from, to, 1)).into_bytes();
    for (file, words) in [
        (Vec::new(), "not written by `stowline backup`"),
        (vec![0xff; 1 << 20], "not written by `stowline backup`"),
        (b"SQLite format 3\0\n".to_vec(), "not written by `stowline backup`"),
        (edited("backup 1", "backup 2"), "the backup has format 2"),
        (edited("\"store_format\":", "\"store_format\":9"), "the store in the backup has format 9"),
        (edited("\"logs_format\":", "\"logs_format\":9"), "the log store in the backup has format 9"),
    ] {
        let error = backup::inspect(&file[..]).unwrap_err().to_string();
        assert!(error.contains(words), "{words}: {error}");
    }
}

#[test]
fn a_store_in_use_is_not_restored_over_and_a_frozen_leader_cannot_write_afterwards() {
    let (Some(files), Some(database)) = (Place::sqlite(), Place::postgres()) else { return };
    let file = small_backup();
    let _server = files.open("old");
    assert!(matches!(restore(&files, &file, true), Err(Error::InUse(_))));

    let Place::Postgres(server) = &database else { unreachable!() };
    let postgres = connect(&server.url());
    let (epoch, mut store) = lead(&postgres, LONG);
    store.commit(&set_counter(7)).unwrap();
    assert!(matches!(restore(&database, &file, true), Err(Error::Led { .. })));
    postgres.renew(epoch, std::time::Duration::ZERO).unwrap();
    restore(&database, &file, true).unwrap();
    assert!(matches!(store.commit(&set_counter(8)), Err(Error::Deposed)));
    assert!(!postgres.renew(epoch, LONG).unwrap());
    assert!(lead(&postgres, LONG).0 > epoch);
}

#[test]
fn a_restore_that_was_killed_at_any_step_is_finished_by_the_next_server() {
    let identity_in =
        |directory: &Path| Store::open(directory, &identity("old")).unwrap().load().unwrap().identity;
    let file = small_backup();
    for steps in 0..=5 {
        let home = TempDir::new().unwrap();
        let at = |name: &str| home.path().join(name);
        identity_in(home.path());
        backup::restore_directory(file.as_bytes(), &at("restore.ready"), false, &[("key", b"new")], &RENEWAL)
            .unwrap();
        fs::remove_file(at("restore.ready/server.lock")).unwrap();
        fs::write(at("key"), "old").unwrap();
        fs::create_dir(at("restore.old")).unwrap();
        let renames = [
            ("stowline.db", "restore.old/stowline.db"),
            ("key", "restore.old/key"),
            ("restore.ready", "restore.placing"),
            ("restore.placing/stowline.db", "stowline.db"),
            ("restore.placing/key", "key"),
        ];
        renames[..steps].iter().for_each(|(from, to)| fs::rename(at(from), at(to)).unwrap());

        assert_eq!(
            [home.path(), &at("replaced-1")].map(|directory| identity_in(directory).id),
            ["backed up", "old"]
        );
        assert_eq!(
            ["key", "replaced-1/key"].map(|name| fs::read_to_string(at(name)).unwrap()),
            ["new", "old"]
        );
    }
}
