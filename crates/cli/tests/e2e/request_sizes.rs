//! The limits on a request's members and head, and compressed bodies.

use std::io::Write;
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use stowline_model::time::Timestamp;

use crate::harness::{Cluster, exchange, merged, pluck, toolbox};

const INVALID: &str = "InvalidParameterException";

#[test]
fn a_member_past_its_limit_is_refused_by_name_in_every_api() {
    let cluster = Cluster::server();
    let script = toolbox("a", &["echo", &"x".repeat(40_000)], json!({}));
    let definition = cluster.register(&[script], json!({"networkMode": "awsvpc"}));
    let subnets = |count| json!({"networkConfiguration": {"awsvpcConfiguration": {"subnets": vec!["subnet-1"; count]}}});
    let service =
        merged(json!({"serviceName": "a", "taskDefinition": definition, "desiredCount": 0}), subnets(16));
    let long = "x".repeat(900_000);
    for (more, words) in [
        (json!({"platformVersion": long}), "platformVersion can have at most 2048 characters"),
        (subnets(60_000), "awsvpcConfiguration.subnets can have at most 100 items"),
        (json!({"loadBalancers": [{"targetGroupArn": long}]}), "loadBalancers.targetGroupArn can have"),
    ] {
        cluster.refuses("CreateService", merged(service.clone(), more), INVALID, words);
    }
    cluster.call("CreateService", service);
    for (operation, member, kind) in [
        ("Logs_20140328.DescribeLogGroups", "logGroupNamePrefix", INVALID),
        ("AmazonSSM.ListTagsForResource", "ResourceId", "ValidationException"),
        ("secretsmanager.DescribeSecret", "SecretId", "ValidationException"),
        ("Stowline_V1.FindResources", "name", INVALID),
    ] {
        cluster.refuses(operation, json!({member: long}), kind, &format!("{member} can have at most"));
    }
    cluster.refuses("ListClusters", "\u{feff}{}", "SerializationException", "JSON object");
}

#[test]
fn a_long_head_is_refused_although_it_arrives_whole() {
    let cluster = Cluster::server();
    let status = |length| {
        let request = http::Request::get("/healthz").header("long", "a".repeat(length));
        // The server may close before it has read the rest, which resets the connection.
        exchange(&cluster.address, &request.body(()).unwrap().into_parts().0, b"").map_or(431, |it| it.0)
    };
    assert_eq!([60_000, 66_000, 100_000].map(status), [200, 431, 431]);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_gzip_body_is_accepted_and_limited_by_its_inflated_size() {
    let cluster = Cluster::server();
    let stream = json!({"logGroupName": "g", "logStreamName": "s"});
    cluster.call("Logs_20140328.CreateLogGroup", json!({"logGroupName": "g"}));
    cluster.call("Logs_20140328.CreateLogStream", stream.clone());
    let send = |signed: &[u8], body: &[u8]| {
        let mut head = cluster.head("Logs_20140328.PutLogEvents", signed);
        head.headers.insert("content-encoding", "gzip".parse().unwrap());
        let (status, reply) = exchange(&cluster.address, &head, body).unwrap();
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
    let stored = cluster.call("Logs_20140328.GetLogEvents", stream);
    assert_eq!(pluck(&stored["events"], "message"), json!(["packed"]));
}
