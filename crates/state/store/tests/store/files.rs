//! What only a data directory has.

use std::fs;

use rusqlite::Connection;
use stowline_store::{Error, FORMAT_VERSION, Store};
use tempfile::TempDir;

use crate::identity;

fn open(directory: &TempDir, name: &str) -> Result<Store, Error> {
    Store::open(directory.path(), &identity(name))
}

fn fresh() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let store = open(&directory, "first").unwrap();
    (directory, store)
}

#[test]
fn a_second_store_on_the_directory_is_refused_until_the_first_is_gone() {
    let (directory, store) = fresh();
    assert!(matches!(open(&directory, "second"), Err(Error::InUse(_))));
    drop(store);
    assert!(open(&directory, "second").is_ok());
}

#[test]
fn a_newer_log_store_is_refused_and_left_as_it_is() {
    let (directory, store) = fresh();
    let path = directory.path().join("logs.db");
    drop((store.log_database().unwrap(), store));
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&path).unwrap();
    let store = open(&directory, "first").unwrap();
    assert!(matches!(store.log_database(), Err(Error::NewerFormat { found: 99, .. })));
    assert_eq!(fs::read(&path).unwrap(), before);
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
            .contains("stowline.db is damaged (file is not a database")
    );
}
