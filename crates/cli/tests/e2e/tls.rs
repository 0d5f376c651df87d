//! Joining and calling a server over TLS.

use std::fs;
use std::io::Read;
use std::net::{TcpListener, TcpStream};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use stowline_trust::certificate::{self, Fingerprint};

use crate::harness::{Home, Process, assert_one_line, example, text};

/// This TLS server's data directory has a name that shells must quote.
struct TlsServer {
    process: Process,
    url: String,
    directory: String,
}

impl TlsServer {
    fn start(home: &Home, name: &str, arguments: &[&str]) -> Self {
        let directory = home.path(&format!("{name}'s data"));
        let listen = format!("--listen=127.0.0.1:{}", stowline_testkit::free_port());
        let own_port = arguments.iter().any(|argument| argument.starts_with("--listen"));
        let listen = if own_port { &[][..] } else { &[listen.as_str()] };
        let process = home.spawn(&[arguments, listen, &["--data-dir", &directory]].concat());
        process.wait_to_print("serving");
        let url = stowline_trust::data_dir::announcement(directory.as_ref()).unwrap().unwrap().url;
        Self { process, url, directory }
    }

    fn token(&self, home: &Home) -> String {
        home.ok(&["token", "create", "--data-dir", &self.directory]).trim().to_owned()
    }

    fn ca_file(&self) -> String {
        format!("{}/ca.pem", self.directory)
    }

    fn address(&self) -> &str {
        self.url.trim_start_matches("https://")
    }
}

fn joins(home: &Home, url: &str, name: &str, flags: &[&str]) -> Process {
    let agent = home.agent(url, name, flags);
    home.ok(&["bootstrap", "verify", "--data-dir", &home.path(name)]);
    agent
}

/// Writes a CA, and a certificate from it for `localhost` with its key. Returns the three paths.
fn operator_files(home: &Home, name: &str, last_year: i32) -> [String; 3] {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, name);
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let (mut leaf, key) =
        (CertificateParams::new(["localhost".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    leaf.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    [("ca", ca.pem()), ("cert", leaf.signed_by(&key, &ca).unwrap().pem()), ("key", key.serialize_pem())]
        .map(|(part, pem)| home.file(&format!("{name}-{part}.pem"), pem))
}

#[test]
fn a_node_joins_by_the_tokens_fingerprint_and_later_needs_no_token() {
    let home = Home::without_docker();
    let mut server = TlsServer::start(&home, "one", &["server", "--tls"]);
    let token = server.token(&home);
    let ca = certificate::read(server.ca_file().as_ref()).unwrap();
    assert_eq!(token.split('_').nth(2).unwrap(), Fingerprint::of(&ca[0]).to_string());
    drop(joins(&home, &server.url, "node", &["--token", &token]));

    server.process.kill();
    let server = TlsServer::start(&home, "one", &["server", "--tls"]);
    let _agent = joins(&home, &server.url, "node", &[]);
    let output = home.ok(&["run", &example("ordered-start.json"), "--data-dir", &server.directory]);
    assert!(!output.is_empty(), "a task's output comes over a second TLS connection");
    let fleet = home.file("fleet.json", json!([{"count": 20}]));
    home.spawn(&["simulate", &fleet, "--server", &server.url, "--token", &token])
        .wait_to_print("20 simulated");
}

#[test]
fn a_server_that_is_not_the_expected_one_is_refused_in_one_line_and_gets_no_token() {
    let home = Home::without_docker();
    let [ours, other] = ["ours", "other"].map(|name| TlsServer::start(&home, name, &["server", "--tls"]));
    let (token, other_ca) = (ours.token(&home), other.ca_file());
    let (bare, _) = token.rsplit_once('_').unwrap();
    let plain = TlsServer::start(&home, "plain", &["server"]);
    for (url, flags, words) in [
        (&*other.url, &["--token", &token][..], "not the one that the join token names"),
        (&ours.url, &["--token", &token, "--ca-file", &other_ca], "does not hold the CA"),
        (&ours.url, &["--token", bare, "--ca-file", &other_ca], "not from the expected CA"),
        (&ours.url, &["--token", bare], "not from a public CA"),
        (&ours.url, &["--token", &token[..100]], "cut short"),
        (&ours.url, &["--token", bare, "--ca-file", &home.file("empty", "")], "no certificate"),
        (&ours.url.replace("https", "http"), &["--token", &token], "write https://"),
        (&plain.url.replace("http", "https"), &["--token", &token], "does not speak TLS"),
        ("http://stowline.invalid:8470", &["--token", bare], "in the clear"),
    ] {
        assert_one_line(home.agent(url, "node", flags).finish(), 1, words);
    }
    let simulate = ["simulate", &example("fleet.json"), "--server", &other.url, "--token", &token];
    assert_one_line(home.run(&simulate), 1, "cannot trust");
    let listed = home.ok(&["token", "list", "--json", "--data-dir", &ours.directory]);
    assert_eq!(serde_json::from_str::<Value>(&listed).unwrap()[0]["uses"], 0);
    assert!(!other.process.err().contains("refused an agent"), "no hello reached it");
    joins(&home, &ours.url, "node", &["--token", bare, "--ca-file", &ours.ca_file()]);
}

#[test]
fn a_node_that_has_joined_outlives_a_change_of_ca_and_takes_the_new_one_from_a_token() {
    let home = Home::without_docker();
    let mut server = TlsServer::start(&home, "one", &["server", "--tls"]);
    let agent = joins(&home, &server.url, "node", &["--token", &server.token(&home)]);
    server.process.kill();
    fs::remove_file(format!("{}/ca-key.pem", server.directory)).unwrap();
    let arguments = ["server", "--tls", "--listen", server.address()];
    assert_one_line(
        home.run(&[&arguments[..], &["--data-dir", &server.directory]].concat()),
        1,
        "is missing",
    );
    fs::remove_file(server.ca_file()).unwrap();
    let renewed = TlsServer::start(&home, "one", &arguments);
    agent.wait_to_print("cannot trust");
    assert!(agent.err().contains("keeps trying"));
    assert_one_line(home.run(&["bootstrap", "verify", "--data-dir", &home.path("node")]), 1, "cannot trust");
    drop(agent);
    let agent = home.agent(&renewed.url, "node", &["--token", &renewed.token(&home)]);
    stowline_testkit::wait_for("the new CA to be kept", || {
        fs::read(home.path("node/server-ca.pem")).ok() == fs::read(renewed.ca_file()).ok()
    });
    drop(agent);
}

#[test]
fn silent_connections_delay_nobody_and_are_dropped() {
    let home = Home::without_docker();
    let server = TlsServer::start(&home, "one", &["server", "--tls"]);
    let mut silent: Vec<_> = (0..50).map(|_| TcpStream::connect(server.address()).unwrap()).collect();
    server.token(&home);
    silent[0].set_read_timeout(Some(stowline_testkit::DEADLINE)).unwrap();
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
}

#[test]
fn up_and_the_cli_work_with_the_operators_certificate_and_its_name_is_checked() {
    let mut home = Home::without_docker();
    let [ca, cert, key] = operator_files(&home, "corp", 2999);
    let server =
        TlsServer::start(&home, "one", &["up", "--tls-cert", &cert, "--tls-key", &key, "--tls-ca", &ca]);
    let token = server.token(&home);
    let by_address = server.url.replace("localhost", "127.0.0.1");
    assert_one_line(home.agent(&by_address, "node", &["--token", &token]).finish(), 1, "host name");
    joins(&home, &server.url, "node", &["--token", &token]);

    let key = stowline_trust::data_dir::admin_key(server.directory.as_ref()).unwrap().unwrap();
    home.set(("STOWLINE_ENDPOINT", &server.url));
    home.set(("AWS_ACCESS_KEY_ID", &key.access_key_id));
    home.set(("AWS_SECRET_ACCESS_KEY", &key.secret_access_key));
    assert_one_line(home.run(&["token", "list"]), 1, "STOWLINE_CA_FILE");
    home.set(("AWS_CA_BUNDLE", &ca));
    assert!(home.ok(&["token", "list"]).contains("ACTIVE"));
    home.set(("STOWLINE_CA_FILE", &operator_files(&home, "other", 2999)[0]));
    assert_one_line(home.run(&["token", "list"]), 1, "not from the expected CA");
}

#[test]
fn a_self_signed_certificate_is_its_own_ca() {
    let home = Home::without_docker();
    let (mut own, key) =
        (CertificateParams::new(["localhost".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let both = home.file("both.pem", own.self_signed(&key).unwrap().pem() + &key.serialize_pem());
    let server = TlsServer::start(&home, "one", &["server", "--tls-cert", &both, "--tls-key", &both]);
    joins(&home, &server.url, "node", &["--token", &server.token(&home)]);
}

#[test]
fn a_certificate_that_clients_would_refuse_stops_the_server() {
    let home = Home::new();
    let [ca, cert, key] = operator_files(&home, "corp", 2999);
    let [old_ca, old_cert, old_key] = operator_files(&home, "old", 2001);
    for (flags, words) in [
        (&["--tls-cert", &cert, "--tls-key", &key][..], "--tls-ca"),
        (&["--tls-cert", &cert, "--tls-key", &old_key, "--tls-ca", &ca], "not the key of"),
        (&["--tls-cert", &cert, "--tls-key", &key, "--tls-ca", &old_ca], "did not issue"),
        (&["--tls-cert", &old_cert, "--tls-key", &old_key, "--tls-ca", &old_ca], "expired"),
        (
            &["--tls-cert", &cert, "--tls-key", &key, "--tls-ca", &ca, "--advertise-url=https://a.test"],
            "host name",
        ),
        (&["--tls", "--advertise-url=http://127.0.0.1:1"], "https://"),
    ] {
        assert_one_line(home.run(&[&["server", "--listen=0"], flags].concat()), 1, words);
    }
}

#[test]
fn env_quotes_the_bundle_for_each_shell_and_a_token_names_the_advertised_url() {
    let home = Home::new();
    let server =
        TlsServer::start(&home, "one", &["server", "--tls", "--advertise-url=https://ecs.test:8470"]);
    let env = |flag| home.ok(&["env", "--data-dir", &server.directory, flag]);
    let script = format!("{}printf %s \"$AWS_CA_BUNDLE\"", env("--shell=sh"));
    let evaluated = std::process::Command::new("sh").env_clear().args(["-c", &script]).output().unwrap();
    assert_eq!(evaluated.stdout, server.ca_file().as_bytes());
    assert!(env("--shell=fish").ends_with("/one\\'s data/ca.pem';\n"));
    assert!(env("--shell=powershell").ends_with("/one''s data/ca.pem'\n"));
    assert!(env("--shell=cmd").ends_with("/one's data/ca.pem\"\n"));
    assert!(env("--profile=lab").contains(&format!("\nca_bundle = {}\n", server.ca_file())));
    let created = home.ok(&["token", "create", "--json", "--data-dir", &server.directory]);
    assert_eq!(text(&serde_json::from_str::<Value>(&created).unwrap()["serverUrl"]), "https://ecs.test:8470");
}

#[test]
fn render_learns_the_ca_from_the_server_or_a_file_and_never_guesses() {
    let home = Home::new();
    let [ours, other] = ["ours", "other"].map(|name| TlsServer::start(&home, name, &["server", "--tls"]));
    let (token, ca) = (ours.token(&home), fs::read_to_string(ours.ca_file()).unwrap());
    let render = |url: &str, flags: &[&str]| {
        home.run(
            &[&["bootstrap", "render", "--os=linux", "--server", url, "--token", &token], flags].concat(),
        )
    };
    let ca_line = ca.lines().nth(2).unwrap();
    let plain = render(&ours.url, &[]).out;
    assert!(plain.contains(ca_line));
    let object: serde_json::Value = serde_json::from_str(&render(&ours.url, &["--json"]).out).unwrap();
    assert!(object["userData"] == plain.as_str() && object["warnings"].is_array(), "{object}");
    assert_one_line(render(&other.url, &[]), 1, "cannot trust");
    let closed = format!("https://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    assert_one_line(render(&closed, &[]), 1, "--ca-file");
    assert!(render(&closed, &["--ca-file", &ours.ca_file()]).out.contains(ca_line));
    assert_one_line(render(&closed, &["--ca-file", &other.ca_file()]), 1, "does not hold the CA");
}

#[test]
fn render_asks_a_remote_server_unless_the_token_is_a_placeholder() {
    let home = Home::new();
    // This reaches only loopback, yet counts as another machine.
    let url = format!("--server=https://[::ffff:127.0.0.1]:{}", stowline_testkit::free_port());
    let render = |flags: &[&str]| home.run(&[&["bootstrap", "render", "--os=linux", &url], flags].concat());
    let whole = format!("--token=stow1_{}", "a".repeat(48));
    let [ca, ..] = operator_files(&home, "operator", 2100);
    for (flags, asks, is_placeholder) in [
        (&[whole.as_str()][..], true, false),
        (&["--token=later", "--ca-file", &ca], true, true),
        (&["--token=later"], false, true),
    ] {
        let done = render(flags);
        assert!(done.out.starts_with("#!/bin/bash") && done.err.contains("not pinned"), "{}", done.err);
        assert_eq!(
            (done.err.contains("cannot reach"), done.err.contains("cannot join")),
            (asks, is_placeholder)
        );
    }
    for cut in [&whole[..40], &format!("{whole}_abc")] {
        assert_one_line(render(&[cut]), 2, "cut short");
    }
}
