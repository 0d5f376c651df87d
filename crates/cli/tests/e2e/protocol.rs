//! What the server does with requests and links that are not well formed.

use serde_json::{Value, json};
use stowline_wire::{ECS_PREFIX, ecs};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::harness::{Cluster, exchange, text};

#[test]
fn malformed_bodies_are_refused_with_the_place_of_the_fault() {
    let cluster = Cluster::server();
    let deep = format!("{{\"tags\": {}}}", "[".repeat(100_000));
    for (body, words) in [
        ("{\"clusterName\": ", "not valid JSON"),
        ("{} {}", "trailing characters"),
        ("[\"lab\"]", "must be a JSON object"),
        ("{\"clusterName\": 7}", "clusterName: invalid type"),
        ("{\"tags\": [{\"key\": \"a\"}, {\"key\": []}]}", "tags[1].key"),
        ("{\"clusterName\": \"a\", \"clusterName\": \"b\"}", "duplicate field `clusterName`"),
        (&deep, "nested over 64 levels"),
    ] {
        cluster.refuses("CreateCluster", body, "SerializationException", words);
    }
    let (status, reply) = cluster.send("CreateCluster", &vec![b' '; (1 << 20) + 1]).unwrap();
    assert_eq!((status, text(&reply["__type"])), (413, "RequestEntityTooLargeException"));
    cluster.refuses("ListClusters", json!({"nextToken": "abcd"}), "InvalidParameterException", "nextToken");
    cluster.refuses("ListClusters", json!({"maxResults": 101}), "InvalidParameterException", "maxResults");
    assert_eq!(
        cluster.call("ListClusters", json!({"futureMember": 1}))["clusterArns"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn every_operation_answers_an_empty_request_in_kind_or_says_that_it_is_unsupported() {
    let cluster = Cluster::server();
    for operation in ecs::API.operations() {
        let (status, reply) = cluster.send(operation, b"{}").unwrap();
        assert!(status == 200 || status == 400, "{operation}: {reply}");
        let unsupported = reply["__type"] == "UnsupportedFeatureException";
        assert!(!unsupported || text(&reply["message"]).contains(operation), "{reply}");
        assert_eq!(
            crate::harness::operations().any(|served| served == (ECS_PREFIX, operation)),
            !unsupported,
            "{operation}"
        );
    }
    cluster.refuses("Frobnicate", "{}", "UnknownOperationException", "Frobnicate");
}

#[test]
fn a_request_that_is_unsigned_or_changed_after_signing_does_nothing() {
    let cluster = Cluster::server();
    let (signed, sent) = (br#"{"clusterName":"a"}"#, br#"{"clusterName":"b"}"#);
    let mut head = cluster.head("CreateCluster", signed);
    assert!(exchange(&cluster.address, &head, sent).unwrap().1.contains("InvalidSignatureException"));
    head.headers.remove("authorization");
    assert!(exchange(&cluster.address, &head, signed).unwrap().1.contains("MissingAuthenticationToken"));
    assert_eq!(cluster.call("ListClusters", json!({}))["clusterArns"].as_array().unwrap().len(), 1);
}

/// These messages are written out, so that a change which would break released agents fails here.
#[test]
fn the_first_version_of_the_link_is_served() {
    let cluster = Cluster::server();
    let hello = json!({
        "type": "hello", "protocol": 1, "key": "k".repeat(32), "token": cluster.token(), "future": true,
        "facts": {
            "host_name": "old", "agent_version": "0.1.0",
            "capacity": {"cpu": 1024, "memory": 1024, "reserved_ports": [{"protocol": "tcp", "number": 22}], "dynamic_ports": 9},
            "attributes": {"ecs.os-type": "linux", "ecs.os-family": "LINUX", "stowline.capability.docker": null},
        },
    });
    let dial = |first: &Value| {
        let mut link = tungstenite::connect(format!("ws://{}/agent/link", cluster.address)).unwrap().0;
        link.send(Message::text(first.to_string())).unwrap();
        link
    };
    let read = |link: &mut tungstenite::WebSocket<_>| -> Value {
        serde_json::from_str(link.read().unwrap().to_text().unwrap()).unwrap()
    };
    for (member, value, code) in
        [("protocol", json!(99), "invalid"), ("token", json!("x"), "token"), ("facts", json!(1), "invalid")]
    {
        let mut bad = hello.clone();
        bad[member] = value;
        assert_eq!(read(&mut dial(&bad))["code"], code, "{member}");
    }

    let mut link = dial(&hello);
    let welcome = read(&mut link);
    assert_eq!((text(&welcome["type"]), text(&welcome["cluster"])), ("welcome", "default"));
    // An agent of the first release skips the store's position.
    let mut first = read(&mut link);
    first.as_object_mut().unwrap().remove("position");
    assert_eq!(first, json!({"type": "desired", "generation": 1, "complete": true}));
    let arn = cluster
        .run(&cluster.register(&[json!({"name": "a", "image": "i", "memory": 8})], json!({"family": "f"})));
    let id = arn.strip_prefix(text(&welcome["task_arn_prefix"])).unwrap();
    let container = json!({"name": "a", "image": "i", "essential": true, "cpu": 0, "memory": 8});
    assert_eq!(
        read(&mut link)["run"],
        json!([{"spec": {"family": "f", "revision": 1, "containers": [container]}, "origin": {"launch_type": "EC2"}, "tasks": [id]}])
    );

    let stop = json!({"code": "essential_container_exited", "reason": "done"});
    let observation =
        json!({"status": "stopped", "stop": stop, "containers": [{"status": "stopped", "exit_code": 4}]});
    let reports =
        json!({"type": "reports", "reports": [{"task": id, "sequence": 1, "observation": observation}]});
    for message in [json!({"type": "from_the_future"}), reports] {
        link.send(Message::text(message.to_string())).unwrap();
    }
    assert_eq!(read(&mut link)["release"], json!([id]));
    assert_eq!(cluster.task(&arn)["containers"][0]["exitCode"], 4);
}
