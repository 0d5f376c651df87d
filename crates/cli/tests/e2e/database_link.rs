//! How the program logs in to PostgreSQL: TLS by default, and libpq's variables and files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use stowline_testkit::postgres::{PASSWORD, Postgres, USER};
use stowline_testkit::{OWN_ADDRESS, in_own_network};

use crate::harness::{Cluster, Finished, Home, assert_one_line};
use crate::replicas::replica;

const ADVICE: &str = "add sslmode=disable";

/// A client is a user with a backup, since restoring one is the quickest command that opens a store.
struct Client {
    home: Home,
    backup: String,
}

impl Client {
    fn new() -> Self {
        let (home, source) = (Home::without_docker(), Cluster::start(Home::without_docker(), &["server"]));
        let backup = home.path("backup");
        source.home.ok(&["backup", &backup]);
        fs::copy(source.home.path("stowline/store.key"), home.path("key")).unwrap();
        Self { home, backup }
    }

    fn run(&mut self, arguments: &[&str], url: &str, variables: &[(&str, &str)]) -> Finished {
        let own = self.home.variables.len();
        variables.iter().for_each(|&variable| self.home.set(variable));
        let done =
            self.home.run(&[arguments, &["--store", url, "--key-file", &self.home.path("key")]].concat());
        self.home.variables.truncate(own);
        done
    }

    fn restore(&mut self, url: &str, variables: &[(&str, &str)]) -> Finished {
        self.run(&["restore", &self.backup.clone(), "--replace"], url, variables)
    }

    #[track_caller]
    fn connects(&mut self, url: &str, variables: &[(&str, &str)]) {
        let done = self.restore(url, variables);
        assert_eq!(done.code, Some(0), "{}", done.err);
    }

    #[track_caller]
    fn is_refused(&mut self, url: &str, variables: &[(&str, &str)], words: &str) {
        let done = self.restore(url, variables);
        assert!(!done.err.contains(PASSWORD));
        assert_one_line(done, 1, words);
    }

    fn shell(&self, script: &str) {
        let done = Command::new("sh")
            .env_clear()
            .envs(self.home.variables.iter().cloned())
            .args(["-ec", script])
            .current_dir(self.home.path(""))
            .output()
            .unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    }

    /// Makes `ca.crt`, and from it `server.crt` and `client.crt` with their keys, and a list that revokes the
    /// first.
    fn make_certificates(&self) {
        self.shell(&format!(
            r#"new="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
            openssl req -x509 $new -subj /CN=ca -keyout ca.key -out ca.crt
            printf '[ca]\ndefault_ca=own\n[own]\ndatabase=index\nserial=serial\ncrlnumber=number\n' > ca.cnf
            printf 'new_certs_dir=.\ndefault_md=sha256\ndefault_days=2\ndefault_crl_days=2\n' >> ca.cnf
            printf 'certificate=ca.crt\nprivate_key=ca.key\npolicy=any\n[any]\ncommonName=supplied\n' >> ca.cnf
            : > index; echo 01 > serial; echo 01 > number
            echo subjectAltName=IP:{OWN_ADDRESS} > names
            openssl req $new -subj /CN=db -keyout server.key -out server.csr
            openssl ca -batch -config ca.cnf -notext -extfile names -in server.csr -out server.crt
            openssl req $new -subj /CN={USER} -keyout client.key -out client.csr
            openssl ca -batch -config ca.cnf -notext -in client.csr -out client.crt
            openssl ca -config ca.cnf -gencrl -out empty.crl
            openssl ca -config ca.cnf -revoke server.crt
            openssl ca -config ca.cnf -gencrl -out revoked.crl"#
        ));
    }

    /// Restarts the database with TLS under one of those certificates, and with one way to log in.
    fn install(&self, database: &mut Postgres, certificate: &str, login: &str) {
        for (name, own) in
            [("server.crt", format!("{certificate}.crt")), ("server.key", format!("{certificate}.key"))]
        {
            database.write_file(name, &fs::read_to_string(self.home.path(&own)).unwrap());
        }
        database.write_file("ca.crt", &fs::read_to_string(self.home.path("ca.crt")).unwrap());
        database.write_file("pg_hba.conf", &format!("local all all trust\nhostssl all all all {login}\n"));
        database
            .write_file("postgresql.auto.conf", "listen_addresses = '*'\nssl = on\nssl_ca_file = 'ca.crt'");
        database.stop();
        database.start_again();
    }
}

fn postgres_and_openssl() -> Option<Postgres> {
    stowline_testkit::program_available("openssl").then(Postgres::start)?
}

#[test]
fn off_loopback_the_password_goes_only_to_a_verified_database() {
    if !in_own_network("database_link::off_loopback_the_password_goes_only_to_a_verified_database") {
        return;
    }
    let Some(mut database) = postgres_and_openssl() else { return };
    database.write_file("postgresql.auto.conf", "listen_addresses = '*'\nlog_connections = on");
    database.write_file("pg_hba.conf", "local all all trust\nhost all all all password\n");
    database.stop();
    database.start_again();
    let (mut client, url) = (Client::new(), database.url().replace("127.0.0.1", OWN_ADDRESS));
    let log = database.directory().join("log");
    let has_logged_in = || fs::read_to_string(&log).unwrap().contains("method=password");

    client.is_refused(&url, &[], ADVICE);
    assert_one_line(client.run(&["server", "--listen", "127.0.0.1:0"], &url, &[]), 1, ADVICE);
    client.is_refused(&database.url(), &[("PGHOSTADDR", OWN_ADDRESS)], ADVICE);
    assert!(!has_logged_in());
    client.connects(&format!("{url}?sslmode=disable"), &[]);
    assert!(has_logged_in());

    client.make_certificates();
    client.install(&mut database, "server", "password");
    let ca = client.home.path("ca.crt");
    client.is_refused(&url, &[], "with sslrootcert=FILE");
    client.connects(&url, &[("PGSSLROOTCERT", &ca)]);
    client.is_refused(&database.url(), &[("PGSSLROOTCERT", &ca)], "subject alternative names");
    client.shell("mkdir .postgresql; cp ca.crt .postgresql/root.crt");
    client.connects(&url, &[("PGSSLCRL", &client.home.path("empty.crl"))]);
    client.is_refused(&url, &[("PGSSLCRL", &client.home.path("revoked.crl"))], "Revoked");
    replica(
        &format!("{}?sslrootcert={ca}", database.create_database("served").replace("127.0.0.1", OWN_ADDRESS)),
        &[],
    );
}

#[test]
fn a_database_that_declines_tls_is_refused_on_loopback_too_once_tls_is_asked_for() {
    let Some(database) = postgres_and_openssl() else { return };
    let (mut client, url) = (Client::new(), database.url());
    client.make_certificates();
    let ca = client.home.path("ca.crt");
    client.is_refused(&format!("{url}?sslrootcert={ca}"), &[], ADVICE);
    for variable in [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", &ca), ("PGREQUIRESSL", "1")] {
        client.is_refused(&url, &[variable], ADVICE);
    }
    client.is_refused(&url, &[("PGCHANNELBINDING", "require")], "channel binding");
    client.is_refused(&url, &[("PGREQUIREAUTH", "scram-sha-256")], "PGREQUIREAUTH");
    client.connects(&format!("{url}?sslmode=disable"), &[("PGSSLMODE", "verify-full")]);
    let (socket, port) = (database.directory().to_str().unwrap(), database.port().to_string());
    let variables = [("PGHOST", socket), ("PGPORT", &port), ("PGUSER", USER), ("PGSSLMODE", "verify-full")];
    client.connects("postgres://", &variables);
}

#[test]
fn the_password_file_and_client_certificates_are_found_where_libpq_looks() {
    let Some(mut database) = postgres_and_openssl() else { return };
    let (mut client, url) = (Client::new(), database.url().replace(&format!(":{PASSWORD}"), ""));
    let lines = format!("other:*:*:*:wrong\n127.0.0.1:{}:*:{USER}:{PASSWORD}\n", database.port());
    let file = client.home.file(".pgpass", lines);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    client.is_refused(&url, &[], "chmod it to 600");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    client.connects(&url, &[]);
    client.is_refused(&url, &[("PGPASSWORD", "wrong")], "password authentication failed");
    client.is_refused(&url, &[("PGPASSFILE", "/no/such/file")], "/no/such/file cannot be read");

    client.make_certificates();
    client.install(&mut database, "server", "cert");
    client.is_refused(&url, &[], "client certificate");
    let [certificate, key, other] = ["client.crt", "client.key", "ca.key"].map(|name| client.home.path(name));
    client.connects(&url, &[("PGSSLCERT", &certificate), ("PGSSLKEY", &key)]);
    client.is_refused(
        &url,
        &[("PGSSLCERT", &client.home.path("server.crt")), ("PGSSLKEY", &other)],
        "not the key",
    );
    client
        .shell("mkdir .postgresql; for end in crt key; do cp client.$end .postgresql/postgresql.$end; done");
    client.connects(&url, &[]);
}

#[test]
fn a_database_with_a_version_1_certificate_is_refused_with_the_cure() {
    let Some(mut database) = postgres_and_openssl() else { return };
    let mut client = Client::new();
    client.make_certificates();
    // Newer releases of `openssl x509` and `openssl ca` write only version 3.
    client.shell(
        "openssl req -x509v1 -key server.key -subj /CN=db -out server.crt ||
         openssl x509 -req -signkey server.key -in server.csr -out server.crt",
    );
    client.install(&mut database, "server", "scram-sha-256");
    for query in [String::new(), format!("?sslrootcert={}", client.home.path("server.crt"))] {
        client.is_refused(&(database.url() + &query), &[], "Issue it again as version 3");
    }
}
