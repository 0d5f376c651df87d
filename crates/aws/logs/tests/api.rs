//! The operations of CloudWatch Logs, served in this process.

#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use stowline_apitest::{TestServer, exchange, merged, pluck};
use stowline_gateway::Services;
use stowline_model::time::Timestamp;

const SERVICES: Services = Services(&[&stowline_logs::CloudWatchLogs]);

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_gzip_body_is_accepted_and_limited_by_its_inflated_size() {
    let server = TestServer::start(SERVICES);
    let stream = json!({"logGroupName": "g", "logStreamName": "s"});
    server.call("Logs_20140328.CreateLogGroup", json!({"logGroupName": "g"}));
    server.call("Logs_20140328.CreateLogStream", stream.clone());
    let send = |signed: &[u8], body: &[u8]| {
        let mut head = server.head("Logs_20140328.PutLogEvents", signed);
        head.headers.insert("content-encoding", "gzip".parse().unwrap());
        let (status, reply) = exchange(&server.address, &head, body).unwrap();
        (status, serde_json::from_str::<Value>(&reply).unwrap()["__type"].take())
    };
    let events =
        json!({"logEvents": [{"timestamp": Timestamp::from(SystemTime::now()).0, "message": "packed"}]});
    let plain = merged(stream.clone(), events).to_string().into_bytes();
    let (packed, bomb) = (gzip(&plain), gzip(&vec![b' '; (4 << 20) + 1]));
    let cut = &packed[..packed.len() - 4];
    assert_eq!(send(&plain, &packed).1, "InvalidSignatureException");
    assert_eq!(send(cut, cut), (400, json!("SerializationException")));
    assert_eq!(send(&bomb, &bomb), (413, json!("RequestEntityTooLargeException")));
    assert_eq!(send(&packed, &packed).0, 200);
    let stored = server.call("Logs_20140328.GetLogEvents", stream);
    assert_eq!(pluck(&stored["events"], "message"), json!(["packed"]));
}
