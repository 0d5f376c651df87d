use std::fs;
use std::sync::Arc;

use stowline_model::id::{StoreIdentity, TaskId};
use stowline_model::link::Origin;
use stowline_model::observation::RuntimeKind;

use super::*;

fn record(sequence: u64) -> TaskRecord {
    let assignment = Assignment {
        origin: Origin::default(),
        task: TaskId::new(sequence, 9),
        task_arn: "arn".to_owned(),
        cluster: "default".to_owned(),
        region: "us-east-1".to_owned(),
        spec: Arc::default(),
        runtimes: vec![RuntimeKind::Docker],
        gpus: Vec::new(),
    };
    TaskRecord { assignment: Arc::new(assignment), progress: Progress::default() }
}

#[tokio::test]
async fn what_was_committed_is_there_after_reopening() {
    let directory = tempfile::tempdir().unwrap();
    let database = Database::open(directory.path()).unwrap();
    let identity = database.identity().unwrap();
    assert!(!Database::has_joined(directory.path()));

    let (journal, closed) = Journal::start(database, CancellationToken::new()).unwrap();
    let store = StoreIdentity { id: "store".to_owned(), incarnation: "first".to_owned() };
    let joined = Membership { store, rewinds: 1, seen: None };
    let later = Membership { seen: Some(Default::default()), ..joined.clone() };
    let progress = Progress { released: true, sequence: 4, ..Progress::default() };
    let changes = [
        Change::Joined(joined),
        Change::Seen(later.clone()),
        Change::Add(record(1)),
        Change::Add(record(2)),
        Change::Advance(record(2).assignment.task, progress.clone()),
        Change::Remove(record(1).assignment.task),
    ];
    for commit in changes.map(|change| journal.commit(change)) {
        commit.await.unwrap();
    }
    assert!(Database::has_joined(directory.path()));
    drop(journal);
    closed.await.unwrap();

    assert!(Database::has_joined(directory.path()));
    let database = Database::open(directory.path()).unwrap();
    assert_eq!(database.identity().unwrap(), Identity { membership: Some(later), ..identity });
    assert_eq!(database.tasks().unwrap(), [TaskRecord { progress, ..record(2) }]);
}

#[test]
fn a_second_agent_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let _first = Database::open(directory.path()).unwrap();
    assert_eq!(Database::open(directory.path()).err(), Some(Error::InUse(directory.path().to_owned())));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    drop(Database::open(directory.path()).unwrap());
    let path = directory.path().join("agent.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&path).unwrap();
    assert!(matches!(Database::open(directory.path()), Err(Error::NewerJournal { found: 99, .. })));
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[test]
fn a_file_that_is_no_journal_is_called_damaged() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("agent.db"), "not a database".repeat(20)).unwrap();
    assert!(matches!(Database::open(directory.path()), Err(Error::Damaged(_))));
}

#[cfg(unix)]
#[test]
fn only_the_owner_can_read_the_key() {
    use std::os::unix::fs::PermissionsExt;

    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("agent");
    let _database = Database::open(&directory).unwrap();
    for path in fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path()).chain([directory]) {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}
