//! Keeps a server's vault in step with its store, and the sealed constants under the store's key.
//!
//! The constant [`CHECK`] says which key is the store's. No constant is written under another, so a server that
//! has missed a rotation can spoil nothing. Every method blocks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use stowline_store::Constants;

use super::{CHECK, Error, KEY_FILE, Key, Keys, Vault, key_file};

/// This constant holds the old key, sealed under the new one, for as long as a rotation is unfinished.
const PREVIOUS: &str = "key-previous";
/// This constant holds a check of the key that the leader means to rotate to.
const PROPOSAL: &str = "key-proposal";
/// This constant says why some server cannot use the proposed key.
const OBJECTION: &str = "key-objection";

type Texts = BTreeMap<String, String>;

/// These settings say where a server's key comes from.
#[derive(Debug, Clone, Copy)]
pub struct KeySettings<'a> {
    pub data_dir: &'a Path,
    /// Without a key file of the operator's, the one in the data directory is used.
    pub key_file: Option<&'a Path>,
    /// Other servers use the store too.
    pub is_shared: bool,
    /// A key file that does not fit the store is taken, and what the old one encrypted is given up.
    pub replace_key: bool,
}

impl KeySettings<'_> {
    fn path(self) -> PathBuf {
        self.key_file.map_or_else(|| self.data_dir.join(KEY_FILE), Path::to_owned)
    }

    fn explain(self, error: Error) -> Box<Error> {
        let is_missing = self.is_shared && self.key_file.is_none() && !self.path().exists();
        Box::new(if is_missing && matches!(error, Error::Unreadable { .. }) {
            Error::NoKeyFile
        } else {
            error
        })
    }

    /// Fails if [`Keyring::open`] would refuse the key of the store whose constant [`CHECK`] is given.
    pub fn verify(self, check: &str) -> Result<(), Error> {
        match key_file::find(&self.path(), check) {
            Err(error) if !self.replace_key => Err(Error::LostKey(self.explain(error))),
            _ => Ok(()),
        }
    }
}

pub struct Keyring {
    pub vault: Arc<Vault>,
    constants: Constants,
    pub path: PathBuf,
    /// Other servers have the store too.
    pub is_shared: bool,
    /// The server makes its own key files.
    is_generated: bool,
    /// This lock is held while the vault's keys are decided, so that an older reading cannot overwrite a
    /// newer one.
    sync_lock: Mutex<()>,
    /// This lock is held while a rotation is begun or finished.
    pub rotating: tokio::sync::Mutex<()>,
}

impl Keyring {
    pub fn open(settings: KeySettings<'_>, constants: Constants) -> Result<Self, Error> {
        let KeySettings { key_file, is_shared, replace_key, .. } = settings;
        let (path, is_generated) = (settings.path(), key_file.is_none() && !is_shared);
        let fresh = || match key_file::read(&path) {
            Err(Error::Unreadable { .. }) if is_generated && !path.exists() => key_file::make(&path),
            Err(Error::Short(_)) if is_generated && replace_key => key_file::make(&path),
            read => read.map_err(|error| Error::NoFirstKey(settings.explain(error))),
        };
        let check = match constants.get(CHECK)? {
            Some(check) => check,
            // Servers that start together must agree.
            None => constants.get_or_put(CHECK, &fresh()?.seal(CHECK, b""))?,
        };
        let key = match key_file::find(&path, &check) {
            Ok(key) => key,
            Err(_) if replace_key => {
                let key = fresh()?;
                tracing::warn!(
                    "the store has a new key, and what the old one encrypted can no longer be read"
                );
                constants.put(CHECK, &key.seal(CHECK, b""))?;
                key
            }
            Err(error) => return Err(Error::LostKey(settings.explain(error))),
        };
        let vault = Arc::new(Vault::new(key));
        let (sync_lock, rotating) = Default::default();
        let this = Self { vault, constants, path, is_shared, is_generated, sync_lock, rotating };
        this.promote(key);
        this.sync()?;
        Ok(this)
    }

    /// Moves the next key file into place if it holds `key`. A server that may not move it goes on reading
    /// the key from where it is.
    fn promote(&self, key: Key) {
        if let Err(error) = key_file::promote(&self.path, key) {
            let (next, path) = (key_file::next(&self.path), self.path.display());
            tracing::warn!("the store's key is in {}; move it over {path} ({error})", next.display());
        }
    }

    /// Takes the keys that the store has now.
    pub fn sync(&self) -> Result<(), Error> {
        let _guard = self.sync_lock.lock();
        let stored = self.constants.get_many(&[CHECK, PREVIOUS])?;
        let check = stored.get(CHECK).map_or("", String::as_str);
        let held = self.vault.keys().current;
        let current = if held.fits(check) {
            held
        } else {
            key_file::find(&self.path, check).map_err(|_| self.rotated())?
        };
        let previous = stored.get(PREVIOUS).and_then(|sealed| current.unseal(PREVIOUS, sealed).ok());
        let previous = previous.and_then(|bytes| bytes.try_into().ok()).map(Key);
        *self.vault.0.write() = Keys { current, previous };
        if current != held {
            tracing::info!("the store has a new key, which this server now uses");
            self.promote(current);
        }
        Ok(())
    }

    /// Returns the file in which the next key waits for a rotation.
    pub fn next_path(&self) -> PathBuf {
        key_file::next(&self.path)
    }

    fn rotated(&self) -> Error {
        Error::Rotated(key_file::next(&self.path))
    }

    /// Changes the constants in one transaction, in which `key` is the store's.
    fn edit<T>(&self, edit: impl FnOnce(&mut Texts, Key) -> T) -> Result<T, Error> {
        self.sync()?;
        let key = self.vault.keys().current;
        let edited = self.constants.edit(CHECK, |texts| {
            texts.get(CHECK).is_some_and(|check| key.fits(check)).then(|| edit(texts, key))
        });
        edited?.ok_or_else(|| self.rotated())
    }

    /// Reads a sealed constant. One that was sealed by a key file that has been given up counts as absent.
    pub fn get(&self, name: &str) -> Result<Option<String>, Error> {
        let read =
            || Ok::<_, Error>(self.constants.get(name)?.map(|sealed| self.vault.unseal(name, &sealed)));
        let mut found = read()?;
        if matches!(found, Some(Err(_))) {
            self.sync()?;
            found = read()?;
        }
        Ok(found.and_then(|plain| String::from_utf8(plain.ok()?).ok()))
    }

    pub fn put(&self, name: &str, value: &str) -> Result<(), Error> {
        self.edit(|texts, key| drop(texts.insert(name.to_owned(), key.seal(name, value.as_bytes()))))
    }

    /// Stores a constant unless it exists. The first writer wins, and every caller gets that writer's value.
    pub fn get_or_put(&self, name: &str, value: &str) -> Result<String, Error> {
        self.edit(|texts, key| {
            let first =
                texts.get(name).and_then(|sealed| String::from_utf8(key.unseal(name, sealed).ok()?).ok());
            first.unwrap_or_else(|| {
                texts.insert(name.to_owned(), key.seal(name, value.as_bytes()));
                value.to_owned()
            })
        })
    }

    pub fn is_rotating(&self) -> bool {
        self.vault.keys().previous.is_some()
    }

    pub fn next_key(&self) -> Result<Key, Error> {
        let next = key_file::next(&self.path);
        if self.is_generated && !next.exists() { key_file::make(&next) } else { key_file::read(&next) }
    }

    /// Asks the other servers whether they have this key.
    pub fn propose(&self, next: Key) -> Result<(), Error> {
        self.edit(|texts, _| {
            texts.remove(OBJECTION);
            texts.insert(PROPOSAL.to_owned(), next.seal(CHECK, b""));
        })
    }

    /// Objects, under the name `server`, to a proposed key that this server lacks.
    pub fn answer_proposal(&self, server: &str) -> Result<(), Error> {
        let stored = self.constants.get_many(&[PROPOSAL, OBJECTION])?;
        let Some(proposal) = stored.get(PROPOSAL).filter(|_| !stored.contains_key(OBJECTION)) else {
            return Ok(());
        };
        if key_file::find(&self.path, proposal).is_ok() {
            return Ok(());
        }
        let next = key_file::next(&self.path);
        let problem = key_file::read(&next).map_or_else(
            |error| error.to_string(),
            |_| format!("{} differs from the leader's", next.display()),
        );
        self.edit(|texts, _| {
            if texts.get(PROPOSAL) == Some(proposal) {
                texts.insert(OBJECTION.to_owned(), format!("on the server at {server}, {problem}"));
            }
        })
    }

    /// Makes `next` the store's key, unless a server has objected. Returns the objection.
    pub fn begin_rotation(&self, next: Key) -> Result<Option<String>, Error> {
        let objection = self.edit(|texts, old| {
            texts.remove(PROPOSAL);
            let objection = texts.remove(OBJECTION);
            // A third key would lose what the first still seals.
            let is_unfinished =
                texts.get(PREVIOUS).is_some_and(|sealed| old.unseal(PREVIOUS, sealed).is_ok());
            if objection.is_none() && !is_unfinished {
                for (name, text) in texts.iter_mut() {
                    if let Ok(plain) = old.unseal(name, text) {
                        *text = next.seal(name, &plain);
                    }
                }
                texts.insert(PREVIOUS.to_owned(), next.seal(PREVIOUS, &old.0));
            }
            objection
        })?;
        self.sync().map(|()| objection)
    }

    /// Forgets the previous key, once everything has been sealed again under `current`.
    pub fn end_rotation(&self, current: Key) -> Result<(), Error> {
        if let Err(error) = self.constants.erase_deleted_rows() {
            tracing::warn!("the store's file may still hold what the old key encrypted: {error}");
        }
        self.edit(|texts, key| texts.retain(|name, _| name != PREVIOUS || key != current))?;
        self.sync()
    }
}
