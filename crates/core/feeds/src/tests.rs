use std::sync::Arc;

use serde_json::{Value, json};
use stowline_model::id::TaskId;
use stowline_model::observation::Binding;
use stowline_model::record::Launch;
use stowline_model::resources::{PortRange, Protocol};
use stowline_model::service::{DeploymentId, Owner, ServiceKey};
use stowline_model::spec::{ContainerSpec, NetworkMode, PortMapping, TaskSpec};

use crate::{Endpoint, Feed, refused_labels, render};

/// Returns a task of the service `sN`, on 10.0.0.`node`. Its ports 80, 9000 to 9009 and 53/udp are 30,000
/// higher on the node. Each line of `labels` is `NAME=VALUE`, and `.` stands for `traefik.`.
fn task(service: u64, revision: u32, node: u8, labels: &str) -> Endpoint {
    let published = [(9000, 9009, Protocol::Tcp), (80, 80, Protocol::Tcp), (53, 53, Protocol::Udp)];
    let ports = published.map(|(first, last, protocol)| PortMapping {
        container: PortRange { first, last },
        host: None,
        protocol,
    });
    let mut container = ContainerSpec { name: "app".into(), ports: ports.into(), ..Default::default() };
    for line in [".enable=true"].into_iter().chain(labels.lines()) {
        let (name, value) = line.trim().split_once('=').unwrap();
        let root = if name.starts_with('.') { "traefik" } else { "" };
        container.docker.labels.insert(format!("{root}{name}"), value.replace('↵', "\n"));
    }
    container.advertised = stowline_definition::feed_labels::is_advertised(&container.docker.labels);
    let spec = TaskSpec {
        family: format!("f{service}"),
        revision,
        containers: vec![container],
        ..Default::default()
    };
    let binding = |(first, last, protocol)| Binding {
        address: "0.0.0.0".into(),
        container: PortRange { first, last },
        host: PortRange { first: first + 30_000, last: last + 30_000 },
        protocol,
    };
    let launch = Launch {
        key: 0,
        cluster: "default".into(),
        owner: Some(Owner { service: ServiceKey(service), deployment: DeploymentId(revision.into()) }),
        spec: Arc::new(spec),
        demand: Default::default(),
        group: format!("service:s{service}"),
        started_by: None,
        launch_type: "EC2".into(),
        tags: Vec::new(),
        options: Default::default(),
    };
    Endpoint {
        task: TaskId::new(node.into(), 0),
        launch: Arc::new(launch),
        position: 0,
        host: format!("10.0.0.{node}"),
        bindings: published.map(binding).into(),
    }
}

#[track_caller]
fn accepted(endpoints: &[Endpoint]) -> Value {
    let (document, refusals) = render(Feed::Traefik, endpoints);
    assert!(refusals.is_empty(), "{refusals:?}");
    document
}

fn urls(document: &Value, service: &str) -> Vec<String> {
    let servers = document["http"]["services"][service]["loadBalancer"]["servers"].as_array().unwrap();
    servers.iter().map(|server| server["url"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_switch_alone_gives_a_default_router_and_service_on_the_lowest_port() {
    let ignored = ".docker.network=x\n.constraint-label=public\nother.http.x=y";
    let servers = json!([{"url": "http://10.0.0.1:30080"}, {"url": "http://10.0.0.2:30080"}]);
    let expected = json!({"http": {
        "routers": {"service-s1-app": {"rule": "Host(`service-s1-app`)", "service": "service-s1-app"}},
        "services": {"service-s1-app": {"loadBalancer": {"servers": servers}}},
    }});
    for nodes in [[1, 2], [2, 1]] {
        assert_eq!(accepted(&nodes.map(|node| task(1, 1, node, ignored))).to_string(), expected.to_string());
    }
    assert_eq!(accepted(&[task(1, 1, 1, ".enable=false")]), json!({}));
}

#[test]
fn labels_become_typed_options_and_text_stays_text() {
    let labels = ".HTTP.Routers.Web.rule=Host(`a`)
        .http.routers.web.entrypoints=web, secure
        .http.routers.web.middlewares=
        .http.routers.web.priority=010
        .http.routers.web.tls=true
        .http.routers.web.tls.domains[10].main=b
        .http.routers.web.tls.domains[2].main=a
        .http.middlewares.m.headers.customrequestheaders.X-Id=007
        .http.middlewares.m.headers.framedeny=True
        .http.services.s.loadbalancer.sticky=false
        .http.services.s.loadbalancer.sticky.cookie.name=c
        .http.services.s.loadbalancer.server.port=9003
        .http.services.s.loadbalancer.server.scheme=h2c";
    let expected = json!({"http": {
        "routers": {"Web": {
            "rule": "Host(`a`)", "entryPoints": ["web", "secure"], "priority": 10, "service": "s",
            "tls": {"domains": [{"main": "a"}, {"main": "b"}]},
        }},
        "middlewares": {"m": {"headers": {"customRequestHeaders": {"X-Id": "007"}, "frameDeny": true}}},
        "services": {"s": {"loadBalancer": {"sticky": false, "servers": [{"url": "h2c://10.0.0.1:39003"}]}}},
    }});
    assert_eq!(accepted(&[task(1, 1, 1, labels)]), expected);
}

#[test]
fn tcp_and_udp_labels_expose_nothing_over_http() {
    let document =
        accepted(&[task(1, 1, 1, ".tcp.routers.t.rule=HostSNI(`*`)\n.udp.routers.u.entrypoints=dns")]);
    let address =
        |protocol: &str| &document[protocol]["services"]["service-s1-app"]["loadBalancer"]["servers"][0];
    assert_eq!(address("tcp"), &json!({"address": "10.0.0.1:30080"}));
    assert_eq!(address("udp"), &json!({"address": "10.0.0.1:30053"}));
    assert_eq!(document["udp"]["routers"]["u"]["service"], "service-s1-app");
    assert!(document.get("http").is_none());
}

#[test]
fn a_port_is_reached_at_the_nodes_address_in_any_form() {
    let mut endpoint = task(1, 1, 1, "");
    for (host, expected) in
        [("fd00::1", "[fd00::1]:30080"), ("[::1]", "[::1]:30080"), ("n.lab", "n.lab:30080")]
    {
        endpoint.host = host.into();
        assert_eq!(endpoint.address(Some(80), Protocol::Tcp).unwrap(), expected);
    }
    assert_eq!(endpoint.address(Some(30080), Protocol::Tcp).unwrap(), "n.lab:30080");
    assert!(endpoint.address(Some(9010), Protocol::Tcp).is_err());
    Arc::make_mut(&mut Arc::make_mut(&mut endpoint.launch).spec).network_mode = NetworkMode::Host;
    assert_eq!(endpoint.address(Some(9010), Protocol::Tcp).unwrap(), "n.lab:9010");
    endpoint.host = "http://n.lab".into();
    assert!(endpoint.address(None, Protocol::Tcp).unwrap_err().contains("--advertise-address"));
}

#[test]
fn a_bad_label_keeps_out_its_whole_container_and_nothing_else() {
    let alone = accepted(&[task(2, 1, 2, "")]);
    let long_name = format!(".http.routers.{}.rule=x", "n".repeat(2000));
    for (labels, reason) in [
        (".http.middlewares.m.basicauth.user=a:b", "\"user\" is not a known option"),
        (".http.middleware.m.basicauth.users=a:b", "\"middleware\" is not"),
        (".frontend.auth.basic=a:b", "\"frontend\" is not"),
        (".http.middlewares.m.basicauth=true", "a section"),
        (".http.middlewares.m.basicauth.users= ,", "at least one item"),
        (".http.middlewares.m.basicauth.realm=a║b", "reserves"),
        (".http.middlewares.m.ratelimit.average=1.5", "whole number"),
        (".http.middlewares.m.ratelimit.period=1d", "duration"),
        (".http.middlewares.m.ratelimit.period=9999999h", "duration"),
        (".http.middlewares.m.ratelimit.period=.s", "duration"),
        (".http.middlewares.m.ratelimit.period=", "duration"),
        (".http.middlewares.m.plugin.p.a.b=1\n.http.middlewares.m.plugin.p.a=1", "same option"),
        (".http.middlewares.m.plugin.p.a[0].b=1\n.http.middlewares.m.plugin.p.a.b=1", "same option"),
        (".http.routers.r.rule=a\n.http.routers.r.Rule=b", "same option"),
        (".http.routers.r.tls=yes", "true or false"),
        (".http.routers.r@file.rule=x", "a name has"),
        (".http.routers..rule=x", "a name has"),
        (&long_name, "a name has"),
        (".http.services.s.loadbalancer.server.port=0", "expected a port"),
        (".http.services.s.loadbalancer.server.port=53", "53/tcp is not published"),
        (".http.services.s.loadbalancer.server.scheme=ftp", "https"),
        (
            ".http.services.s.loadbalancer.server.url=u\n.http.services.s.loadbalancer.server.port=80",
            "or else",
        ),
        (".tcp.routers.t.rule=", "needs a rule"),
        (
            ".http.routers.r.service=
            .http.services.a.loadbalancer.server.port=80
            .http.services.b.loadbalancer.server.port=80",
            "several services",
        ),
    ] {
        let (document, refusals) =
            render(Feed::Traefik, &[task(1, 4, 1, labels), task(2, 1, 2, ""), task(1, 4, 3, labels)]);
        assert_eq!(document, alone, "{labels}");
        let [refusal] = &refusals[..] else { panic!("{labels}: {refusals:?}") };
        assert_eq!(refusal.label, format!("traefik{}", labels.split_once('=').unwrap().0));
        assert!(refusal.reason.contains(reason), "{refusal:?}");
        assert_eq!((refusal.task_definition.as_str(), refusal.tasks), ("f1:4", 2));
    }
}

#[test]
fn during_a_deployment_the_newest_task_decides_and_all_serve() {
    let open = ".http.routers.r.rule=Host(`a`)";
    let guarded = ".http.routers.r.rule=Host(`a`)
        .http.routers.r.middlewares=auth@file
        .http.services.service-s1-app.loadbalancer.passhostheader=false
        .http.services.service-s1-app.loadbalancer.server.port=9000";
    let forward = accepted(&[task(1, 1, 1, open), task(1, 2, 2, guarded)]);
    assert_eq!(forward["http"]["routers"]["r"]["middlewares"], json!(["auth@file"]));
    assert_eq!(urls(&forward, "service-s1-app"), ["http://10.0.0.1:30080", "http://10.0.0.2:39000"]);
    let back = accepted(&[task(1, 2, 2, guarded), task(1, 1, 1, open)]);
    assert!(back["http"]["routers"]["r"].get("middlewares").is_none());

    let (document, _) = render(Feed::Traefik, &[task(1, 1, 1, open), task(1, 2, 2, ".http.routers.r.rul=x")]);
    assert_eq!(document, accepted(&[task(1, 1, 1, open)]));
}

#[test]
fn services_share_a_name_that_they_define_alike_and_otherwise_the_older_keeps_it() {
    let labels = |users| {
        format!(
            ".http.middlewares.auth.basicauth.users={users}\n.http.services.s.loadbalancer.server.port=80"
        )
    };
    let older = || task(1, 1, 1, &labels("ann"));
    assert_eq!(urls(&accepted(&[older(), task(2, 1, 2, &labels("ann"))]), "s").len(), 2);
    let younger = || task(2, 1, 2, &labels("bob"));
    for endpoints in [[older(), younger()], [younger(), older()]] {
        let (document, refusals) = render(Feed::Traefik, &endpoints);
        assert_eq!(document, accepted(&[older()]));
        assert_eq!(refusals[0].label, "traefik.http.middlewares.auth");
        assert_eq!(refusals[0].reason, "the container app of service:s1 defines this name differently");
    }
}

#[test]
fn characters_that_yaml_would_refuse_are_escaped() {
    let document = json!("é\u{7f}\u{85}\u{2028}🚢");
    let text = super::encode(&document);
    assert_eq!(text, r#""é\u007f\u0085\u2028🚢""#);
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), document);
}

#[test]
fn either_family_of_prometheus_labels_gives_a_target() {
    let endpoints = [
        task(
            1,
            3,
            1,
            "ECS_PROMETHEUS_EXPORTER_PORT=9001\nECS_PROMETHEUS_JOB_NAME=7\nECS_PROMETHEUS_METRICS_PATH=/m",
        ),
        task(2, 1, 2, "prometheus.io/port=80\nprometheus.io/scheme=https\n.http.bad.label=x"),
        task(3, 1, 3, "prometheus.io/port=80\nprometheus.io/scrape=false"),
        task(4, 1, 4, "prometheus.io/port=81"),
        task(5, 1, 5, "prometheus.io/scheme=ftp\nprometheus.io/port=80"),
        task(6, 1, 6, ""),
    ];
    let (document, refusals) = render(Feed::Prometheus, &endpoints);
    let [first, second] = &document.as_array().unwrap()[..] else { panic!("{document}") };
    let labels = json!({
        "container_name": "app", "TaskClusterName": "default", "TaskDefinitionFamily": "f1", "TaskRevision": "3",
        "TaskGroup": "service:s1", "TaskId": endpoints[0].task.to_string(), "ServiceName": "s1", "job": "7",
        "__metrics_path__": "/m",
    });
    assert_eq!(first, &json!({"targets": ["10.0.0.1:39001"], "labels": labels}));
    assert_eq!(
        (&second["targets"], &second["labels"]["__scheme__"]),
        (&json!(["10.0.0.2:30080"]), &json!("https"))
    );
    let refused: Vec<_> = refusals.iter().map(|refusal| refusal.label.as_str()).collect();
    assert_eq!(refused, ["prometheus.io/port", "prometheus.io/scheme"]);
}

fn refusal(spec: &TaskSpec) -> String {
    refused_labels(spec).next().unwrap_or_else(|| "ok".to_owned())
}

#[test]
fn a_deployment_fails_for_the_labels_that_traefik_would_not_serve_and_for_no_others() {
    let cases =
        include_str!("traefik/cases.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    for case in cases {
        let (expected, labels) = case.split_once(" ~ ").unwrap();
        let endpoint = task(1, 1, 1, &labels.replace(" ~ ", "\n"));
        let refusal = refusal(&endpoint.launch.spec);
        assert!(refusal.contains(expected) && (refusal == "ok") == (expected == "ok"), "{case}: {refusal}");
        if expected == "ok" {
            accepted(&[endpoint]);
        }
    }
}

#[test]
fn a_faulty_switch_is_a_mistake_but_one_that_is_off_or_absent_is_not() {
    for (labels, expected) in [
        (".enable=yes", "traefik.enable: expected true or false"),
        (".enabled=true", "traefik.enabled: expected the label traefik.enable"),
        ("treafik.enable=true", "treafik.enable: expected the label traefik.enable"),
        (".enable=true\ntraefk.http.routers.r.tls=true", "expected it to begin with traefik"),
        (".enable=false\n.http.routers.r.rul=x", "ok"),
        (".enable=1", "ok"),
        (".enabled=false", "ok"),
        (".docker.network=x", "ok"),
    ] {
        let endpoint = task(1, 1, 1, &format!(".http.routers.r.rule=Host(`a`)\n{labels}"));
        let mut spec = TaskSpec::clone(&endpoint.launch.spec);
        spec.containers[0]
            .docker
            .labels
            .retain(|name, _| name != "traefik.enable" || labels.starts_with(".enable="));
        assert!(refusal(&spec).ends_with(expected), "{labels}: {}", refusal(&spec));
    }
}

#[test]
fn a_container_needs_a_port_that_its_network_mode_publishes() {
    let spec = |labels| TaskSpec::clone(&task(1, 1, 1, labels).launch.spec);
    let (mut unnamed, mut named) = (spec(""), spec(".http.services.s.loadbalancer.server.port=81"));
    assert!(refusal(&TaskSpec { network_mode: NetworkMode::None, ..spec("") }).contains("no tcp port"));
    assert_eq!(refusal(&TaskSpec { network_mode: NetworkMode::Awsvpc, ..spec("") }), "ok");
    assert_eq!(refusal(&TaskSpec { network_mode: NetworkMode::Host, ..named.clone() }), "ok");
    named.containers[0].ports[1].host = Some(81);
    assert_eq!(refusal(&named), "ok");
    unnamed.containers[0].ports.clear();
    assert!(refusal(&unnamed).contains("no tcp port"));
}

#[test]
fn a_mistake_that_only_disables_a_router_leaves_a_running_container_in_the_feed() {
    let document =
        accepted(&[task(1, 1, 1, ".http.routers.bad.rule=Hots(`a`)\n.http.routers.good.rule=Host(`b`)")]);
    assert_eq!(document["http"]["routers"]["good"]["rule"], "Host(`b`)");
}
