//! The executables that a server hands out.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use stowline_trust::certificate::Fingerprint;

use crate::harness::{Cluster, Home, assert_one_line};

/// Returns the headers of a PE file for x86-64, and then `body`.
fn windows_program(body: &str) -> Vec<u8> {
    [&b"MZ"[..], &[0; 58], b"\x40\0\0\0PE\0\0\x64\x86", body.as_bytes()].concat()
}

fn digest(bytes: &[u8]) -> String {
    Fingerprint::of(bytes).to_string()
}

/// Returns the body, if the answer is a 200.
fn get(cluster: &Cluster, path: &str) -> Option<Vec<u8>> {
    let (mut stream, mut reply) = (TcpStream::connect(&cluster.address).unwrap(), Vec::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_end(&mut reply).unwrap();
    let body = reply.split_off(reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    (&reply[9..12] == b"200").then_some(body)
}

#[test]
fn a_program_is_served_by_platform_and_stays_under_its_digest_after_an_upgrade() {
    let home = Home::new();
    let (path, old, new) = (home.path("stowline.exe"), windows_program("old"), windows_program("new"));
    std::fs::write(&path, &old).unwrap();
    let mut cluster = Cluster::start(home, &["server", "--program", &format!("windows-x86_64={path}")]);
    assert!(!std::fs::exists(cluster.home.path("stowline/programs")).unwrap(), "nothing is copied at start");
    assert_eq!(get(&cluster, &format!("/programs/{}", digest(&old))).as_ref(), Some(&old));

    let mut listing: Value = serde_json::from_slice(&get(&cluster, "/programs").unwrap()).unwrap();
    let listing = listing.as_object_mut().unwrap();
    assert_eq!(listing.remove("windows-x86_64"), Some(json!({"sha256": digest(&old), "size": old.len()})));
    let (platform, own) = listing.iter().next().unwrap();
    let served = get(&cluster, &format!("/programs/{platform}")).unwrap();
    assert_eq!(*own, json!({"sha256": digest(&served), "size": served.len()}));

    std::fs::write(&path, &new).unwrap();
    cluster.restart();
    assert_eq!(get(&cluster, "/programs/windows-x86_64.sha256"), Some(format!("{}\n", digest(&new)).into()));
    assert_eq!(get(&cluster, "/programs/windows-x86_64"), Some(new));
    assert_eq!(get(&cluster, &format!("/programs/{}", digest(&old))), Some(old));
}

#[test]
fn no_other_name_gives_a_file() {
    let cluster = Cluster::server();
    let padded = format!("..%2F{}admin-key.json", "%2F".repeat(47));
    for name in
        ["../admin-key.json", "..%2Fadmin-key.json", &padded, "%00", "windows-x86_64", &"0".repeat(64)]
    {
        assert_eq!(get(&cluster, &format!("/programs/{name}")), None, "{name}");
    }
    assert_eq!(get(&cluster, "/ca.pem"), None, "a plain server has no CA");
}

#[test]
fn a_file_that_is_not_the_platforms_program_stops_the_server() {
    let home = Home::new();
    for (path, words) in [
        (env!("CARGO_BIN_EXE_stowline"), "it is a program for linux-"),
        (&home.file("script", "MZ".repeat(50)), "it is not a program for windows-x86_64"),
        (&home.path("absent"), "No such file"),
    ] {
        assert_one_line(
            home.run(&["server", "--listen=0", &format!("--program=windows-x86_64={path}")]),
            1,
            words,
        );
    }
}
