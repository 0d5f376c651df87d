//! The endpoint feeds over HTTP, and their tokens.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use stowline_testkit::{wait_for, wait_for_some};

use crate::harness::{Cluster, Home, assert_one_line, exchange, text, toolbox};

fn get(cluster: &Cluster, path: &str, authorization: Option<&str>) -> (u16, String) {
    let mut request = http::Request::get(format!("/feeds/{path}"));
    if let Some(value) = authorization {
        request = request.header("authorization", value);
    }
    exchange(&cluster.address, &request.body(()).unwrap().into_parts().0, b"").unwrap()
}

fn new_token(cluster: &Cluster, of: &str) -> String {
    cluster.home.ok(&["feed", "token", "--cluster", of]).trim().to_owned()
}

fn status(cluster: &Cluster, of: &str, token: &str) -> u16 {
    get(cluster, &format!("{of}/traefik?token={token}"), None).0
}

#[test]
fn a_feed_opens_only_to_its_own_clusters_token_and_every_refusal_looks_the_same() {
    let cluster = Cluster::server();
    cluster.call("CreateCluster", json!({"clusterName": "lab"}));
    let (token, of_lab) = (new_token(&cluster, "default"), new_token(&cluster, "lab"));
    for (feed, empty) in [("traefik", "{}"), ("prometheus", "[]")] {
        let (path, open) = (format!("default/{feed}"), (200, empty.to_owned()));
        assert_eq!(get(&cluster, &path, Some(&format!("bearer {token}"))), open);
        assert_eq!(get(&cluster, &format!("{path}?a=b&token={token}"), None), open);
        let refused = get(&cluster, &path, None);
        assert_eq!(refused.0, 401);
        for wrong in ["", "wrong", &token[..token.len() - 1], &of_lab, &cluster.token()] {
            assert_eq!(get(&cluster, &path, Some(&format!("Bearer {wrong}"))), refused);
            assert_eq!(get(&cluster, &format!("{path}?token={wrong}"), None), refused);
        }
        assert_eq!(get(&cluster, &format!("nowhere/{feed}?token={token}"), None), refused);
    }
    let post = http::Request::post(format!("/feeds/default/traefik?token={token}")).body(()).unwrap();
    assert_eq!(exchange(&cluster.address, &post.into_parts().0, b"").unwrap().0, 405);

    for operation in ["DeleteCluster", "CreateCluster"] {
        cluster.call(operation, json!({"cluster": "lab", "clusterName": "lab"}));
        assert_eq!(status(&cluster, "lab", &of_lab), 401);
    }
}

#[test]
fn tokens_are_not_stored_yet_outlast_a_restart_until_they_are_revoked() {
    let mut cluster = Cluster::server();
    let tokens = [(); 3].map(|()| new_token(&cluster, "default"));
    cluster.restart();
    for file in std::fs::read_dir(cluster.home.path("stowline")).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(&tokens[0]));
    }
    let statuses = || tokens.each_ref().map(|token| status(&cluster, "default", token));
    assert_eq!(cluster.home.ok(&["feed", "revoke", &tokens[0]]), "revoked 1 feed token\n");
    assert_one_line(cluster.home.run(&["feed", "revoke", &tokens[0]]), 1, "no such feed token");
    assert_eq!(cluster.home.run(&["feed", "revoke"]).code, Some(2));
    cluster.refuses("Stowline_V1.RevokeFeedTokens", "{}", "InvalidParameterException", "token or all");
    assert_eq!(statuses(), [401, 200, 200]);
    assert_eq!(cluster.home.ok(&["feed", "revoke", "--all"]), "revoked 2 feed tokens\n");
    assert_eq!(statuses(), [401; 3]);
}

#[test]
fn a_task_is_reached_at_its_address_in_the_feeds_and_leaves_them_before_it_is_signalled() {
    let cluster =
        Cluster::start(Home::without_docker(), &["up", "--settle-time", "0s", "--deactivation-delay", "1h"]);
    let serve = |labels: Value| {
        let more = json!({"portMappings": [{"containerPort": 8080}], "dockerLabels": labels});
        cluster.launch(&[toolbox("app", &["serve", "8080"], more)])
    };
    let task = serve(json!({"traefik.enable": "true", "prometheus.io/port": "8080"}));
    serve(json!({"traefik.enable": "true", "traefik.http.routers.r.priority": "high"}));
    let token = new_token(&cluster, "default");
    let feed = |name: &str| get(&cluster, &format!("default/{name}?token={token}"), None).1;
    let target = wait_for_some("a target", || {
        let groups: Value = serde_json::from_str(&feed("prometheus")).unwrap();
        groups.get(0).map(|group| text(&group["targets"][0]).to_owned())
    });
    assert!(feed("traefik").contains(&format!("\"http://{target}\"")));
    let answers = || {
        let mut reply = String::new();
        let asked = TcpStream::connect(&target).and_then(|mut stream| {
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut reply)
        });
        asked.is_ok() && reply.ends_with("ok\n")
    };
    wait_for("the target to answer", answers);
    let refusal = "traefik.http.routers.r.priority: expected a whole number";
    wait_for("the refusal", || cluster.home.ok(&["feed", "show"]).contains(refusal));

    assert_eq!(cluster.call("StopTask", json!({"task": task}))["task"]["lastStatus"], "DEACTIVATING");
    assert_eq!([feed("traefik"), feed("prometheus")], ["{}", "[]"]);
    assert!(answers());
}

#[test]
fn a_label_that_the_feed_will_refuse_is_named_by_check_and_by_a_deployment() {
    let cluster = Cluster::server();
    let label = "traefik.http.routers.web.rulle";
    let container =
        toolbox("app", &["pause"], json!({"dockerLabels": {"traefik.enable": "true", label: "Host(`a`)"}}));
    let file = cluster.home.file("task.json", json!({"family": "web", "containerDefinitions": [container]}));
    let checked = cluster.home.run(&["check", &file]);
    assert!(checked.code == Some(1) && checked.err.contains(label), "{}", checked.err);

    let good = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    let created = cluster
        .call("CreateService", json!({"serviceName": "web", "taskDefinition": good, "desiredCount": 0}));
    let change = json!({"service": "web", "taskDefinition": cluster.register(&[container], json!({}))});
    let events =
        [created, cluster.call("UpdateService", change)].map(|reply| reply["service"]["events"].to_string());
    assert_eq!(events.map(|events| events.contains(label)), [false, true]);
}
