//! A PostgreSQL server of a test's own, from Debian's packages.
//!
//! A test begins with `let Some(postgres) = Postgres::start() else { return }`.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use crate::{free_port, skip, unique, wait_for};

/// An ordinary role, which owns the database of the same name.
pub const USER: &str = "stowline";
pub const PASSWORD: &str = "test-password";

/// This script runs the server until its own standard input closes, which it does however the test ends. A
/// line of input stops the server and keeps its files.
const KEEPER: &str = r#"
    "$1" -D "$2" -k "$2" -p "$3" >> "$2/log" 2>&1 & server=$!
    read -r keep; kill -CONT $server; kill -QUIT $server; wait $server
    [ -n "$keep" ] || rm -rf "$2""#;

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
fsync = off
shared_buffers = 16MB
dynamic_shared_memory_type = mmap
wal_keep_size = 64MB
";

static PROGRAMS: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
    versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max()
});

static UID: LazyLock<String> = LazyLock::new(|| run(Command::new("id").arg("-u")));

/// A new database directory that servers start from copies of, since `initdb` takes a second or two. The child
/// process removes it when this process ends.
static TEMPLATE: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let template = new_directory();
    let mut remover = command("sh");
    remover.args(["-c", r#"read -r _; rm -rf "$0""#]).arg(&template);
    let remover = spawn_guard(&mut remover);
    let options = ["--no-sync", "--wal-segsize=1", "--encoding=UTF8", "--locale=C", "--username=postgres"];
    let logins = ["--auth-local=trust", "--auth-host=scram-sha-256"];
    run(command(program("initdb")).args(options).args(logins).arg(&template));
    (template, remover)
});

/// Starts a script that cleans up when its standard input closes. Ctrl-C does not reach it.
fn spawn_guard(script: &mut Command) -> Child {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(script, 0);
    script.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("sh starts")
}

fn program(name: &str) -> PathBuf {
    PROGRAMS.as_ref().expect("PostgreSQL is installed").join(name)
}

fn new_directory() -> PathBuf {
    env::temp_dir().join(unique("stowline-postgres"))
}

/// Returns a command that runs as `postgres` if the test runs as root, which PostgreSQL refuses.
fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("setpriv");
    if *UID == "0" {
        command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]);
    }
    command.arg(program.as_ref()).current_dir("/").env_clear().env("PATH", "/usr/bin:/bin");
    command
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

/// A server that stops and is deleted when it is dropped, or when the test's process dies.
pub struct Postgres {
    directory: PathBuf,
    port: u16,
    keeper: Option<Child>,
}

impl Postgres {
    /// Starts a server with one empty database. If PostgreSQL is not installed this says so, or panics when
    /// `CI=true`.
    pub fn start() -> Option<Self> {
        if PROGRAMS.is_none() {
            skip("Debian's postgresql package is not installed");
            return None;
        }
        let mut server = Self { directory: new_directory(), port: free_port(), keeper: None };
        run(command("cp").arg("-a").arg(&TEMPLATE.0).arg(&server.directory));
        server.write_file("postgresql.conf", SETTINGS);
        server.start_again();
        server.sql_in("postgres", &format!("CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'"));
        server.create_database(USER);
        Some(server)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns where its Unix socket is.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn url(&self) -> String {
        url(&[self.port])
    }

    /// Returns the URL of another empty database.
    pub fn create_database(&self, name: &str) -> String {
        self.sql_in("postgres", &format!("CREATE DATABASE {name} OWNER {USER}"));
        format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{}/{name}", self.port)
    }

    /// Returns a client program such as `psql` or `pg_dump`, as the superuser.
    pub fn client(&self, name: &str) -> Command {
        let mut client = Command::new(program(name));
        client.env_clear().arg("-h").arg(&self.directory).args([
            "-U",
            "postgres",
            "-p",
            &self.port.to_string(),
        ]);
        client
    }

    /// Runs statements as the superuser, and returns a line for each row with `|` between values.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        self.sql_in(USER, statements)
    }

    #[track_caller]
    fn sql_in(&self, database: &str, statements: &str) -> String {
        run(self.client("psql").args(["-XqAt", "-d", database, "-c", statements]))
    }

    /// Writes a file in the data directory, private to the server.
    pub fn write_file(&self, name: &str, text: &str) {
        let script = r#"umask 077; printf %s "$2" > "$1""#;
        run(command("sh").args(["-c", script, "sh"]).arg(self.directory.join(name)).arg(text));
    }

    /// Changes a setting of the running server.
    pub fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.sql("SELECT pg_reload_conf()");
        wait_for("a setting to apply", || self.sql(&format!("SHOW {name}")) == value);
    }

    /// Stops at once, as in a crash.
    pub fn stop(&mut self) {
        if let Some(mut keeper) = self.keeper.take() {
            let mut input = keeper.stdin.take().expect("its input is a pipe");
            let _ = std::io::Write::write_all(&mut input, b"keep\n");
            let _ = keeper.wait();
        }
    }

    /// Starts a stopped server on its old port.
    pub fn start_again(&mut self) {
        let mut keeper = command("sh");
        keeper
            .args(["-c", KEEPER, "sh"])
            .arg(program("postgres"))
            .arg(&self.directory)
            .arg(self.port.to_string());
        self.keeper = Some(spawn_guard(&mut keeper));
        wait_for("PostgreSQL to start", || {
            let read = |name| fs::read_to_string(self.directory.join(name)).unwrap_or_default();
            assert!(!read("log").contains("could not create any TCP/IP sockets"), "{}", read("log"));
            read("postmaster.pid").lines().nth(7).is_some_and(|status| status.trim() == "ready")
        });
    }

    /// Starts a standby that no commit waits for.
    pub fn standby(&self) -> Self {
        let mut standby = Self { directory: new_directory(), port: free_port(), keeper: None };
        let mut copy = command(program("pg_basebackup"));
        copy.args(["--write-recovery-conf", "--no-sync", "--checkpoint=fast", "-U", "postgres", "-h"]);
        run(copy.arg(&self.directory).args(["-p", &self.port.to_string(), "-D"]).arg(&standby.directory));
        standby.start_again();
        standby
    }

    /// Starts a standby that every later commit waits for.
    pub fn synchronous_standby(&self) -> Self {
        let standby = self.standby();
        self.set("synchronous_standby_names", "*");
        wait_for("the standby to catch up", || {
            self.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
        });
        standby
    }

    /// Makes a standby take writes.
    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }
}

/// Returns the URL of the database on each of these loopback ports.
pub fn url(ports: &[u16]) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("postgres://{USER}:{PASSWORD}@{}/{USER}", hosts.join(","))
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
        let _ = fs::remove_dir_all(&self.directory);
    }
}
