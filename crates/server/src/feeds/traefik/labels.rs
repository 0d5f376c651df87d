//! What one container's labels define, with the defaults of Traefik's own ECS provider.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use stowline_model::spec::TRAEFIK_LABEL;

use super::options;
use crate::feeds::Fault;

/// Their labels tell Traefik's other providers how to find a container.
const OTHER_PROVIDERS: [&str; 3] = ["docker", "ecs", "swarm"];

/// Names a router, a service or a middleware.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) protocol: String,
    pub(super) section: String,
    pub(super) name: String,
}

impl Key {
    fn new(protocol: &str, section: &str, name: &str) -> Self {
        Self { protocol: protocol.to_owned(), section: section.to_owned(), name: name.to_owned() }
    }

    pub(super) fn label(&self) -> String {
        format!("traefik.{}.{}.{}", self.protocol, self.section, self.name)
    }
}

pub(super) struct Definitions {
    /// A service is here without its server.
    pub(super) objects: BTreeMap<Key, Value>,
    /// For each service, the options of the container's own server in it.
    pub(super) servers: BTreeMap<Key, Value>,
}

pub(super) fn is_enabled(labels: &BTreeMap<String, String>) -> bool {
    let mut switches = labels.iter().filter(|(name, _)| name.eq_ignore_ascii_case(TRAEFIK_LABEL));
    switches.any(|(_, value)| value.trim().eq_ignore_ascii_case("true"))
}

/// The part after `traefik.`, unless the label says nothing about routing. Labels of two words are
/// the switch itself and the tags that constraints match.
fn routing_key(label: &str) -> Option<&str> {
    let (root, key) = label.split_once('.')?;
    let (first, _) = key.split_once('.')?;
    let is_foreign = OTHER_PROVIDERS.iter().any(|provider| provider.eq_ignore_ascii_case(first));
    (root.eq_ignore_ascii_case("traefik") && !is_foreign).then_some(key)
}

/// As in Traefik, names that differ only in case are one, and a section that is off stays off.
fn insert(mut node: &mut Value, path: &[String], value: Value) -> Result<(), String> {
    let clash = || "another label sets the same option".to_owned();
    for word in path {
        if *node == false {
            return Ok(());
        }
        if node.is_null() {
            *node = json!({});
        }
        let members = node.as_object_mut().ok_or_else(clash)?;
        if members.keys().next().is_some_and(|it| it.starts_with('[') != word.starts_with('[')) {
            return Err(clash());
        }
        let word = members.keys().find(|known| known.eq_ignore_ascii_case(word)).unwrap_or(word).clone();
        node = members.entry(word).or_insert(Value::Null);
    }
    if node.is_null() || (node.is_object() && value == false) {
        *node = value;
    } else if *node != value && !(node.is_object() && value.is_object()) {
        return Err(clash());
    }
    Ok(())
}

/// Turns the members `[0]`, `[1]` and so on into lists.
fn with_lists(value: Value) -> Value {
    let Value::Object(members) = value else { return value };
    let mut members: Vec<_> = members.into_iter().map(|(name, value)| (name, with_lists(value))).collect();
    if members.first().is_some_and(|(name, _)| options::index(name).is_some()) {
        members.sort_by_key(|(name, _)| options::index(name));
        return members.into_iter().map(|(_, value)| value).collect();
    }
    members.into_iter().collect::<Map<_, _>>().into()
}

fn members(value: Value) -> impl Iterator<Item = (String, Value)> {
    if let Value::Object(members) = value { members } else { Map::new() }.into_iter()
}

/// `default_name` is that of the router and the service which the labels do not name.
pub(super) fn read(labels: &BTreeMap<String, String>, default_name: &str) -> Result<Definitions, Fault> {
    let mut tree = Value::Null;
    for (label, text) in labels {
        let Some(key) = routing_key(label) else { continue };
        let set = options::read(key, text).and_then(|(path, value)| match value.as_array() {
            Some(items) if items.is_empty() && path[1] == "routers" => {
                insert(&mut tree, &path[..3], json!({}))
            }
            Some(items) if items.is_empty() => Err("expected a list of at least one item".to_owned()),
            _ => insert(&mut tree, &path, value),
        });
        set.map_err(|reason| Fault::new(label, reason))?;
    }
    let mut definitions = Definitions { objects: BTreeMap::new(), servers: BTreeMap::new() };
    for (protocol, sections) in members(with_lists(tree)) {
        for (section, objects) in members(sections) {
            let keyed = members(objects).map(|(name, object)| (Key::new(&protocol, &section, &name), object));
            definitions.objects.extend(keyed);
        }
    }
    let routes =
        |protocol| ["routers", "services"].iter().any(|it| !definitions.keys(protocol, it).is_empty());
    let (tcp, udp) = (routes("tcp"), routes("udp"));
    let http = !(tcp || udp) || definitions.objects.keys().any(|key| key.protocol == "http");
    for (protocol, used) in [("http", http), ("tcp", tcp), ("udp", udp)] {
        if used {
            definitions.complete(protocol, default_name)?;
        }
    }
    Ok(definitions)
}

impl Definitions {
    fn keys(&self, protocol: &str, section: &str) -> Vec<Key> {
        self.objects
            .keys()
            .filter(|key| key.protocol == protocol && key.section == section)
            .cloned()
            .collect()
    }

    fn complete(&mut self, protocol: &str, default_name: &str) -> Result<(), Fault> {
        let (mut services, mut routers) = (self.keys(protocol, "services"), self.keys(protocol, "routers"));
        if services.is_empty() {
            services.push(Key::new(protocol, "services", default_name));
        }
        for key in &services {
            let service = self.objects.entry(key.clone()).or_insert_with(|| json!({"loadBalancer": {}}));
            let server = service["loadBalancer"].as_object_mut().and_then(|it| it.shift_remove("server"));
            self.servers.insert(key.clone(), server.unwrap_or_else(|| json!({})));
        }
        if routers.is_empty() && protocol == "http" && services.len() == 1 {
            routers.push(Key::new(protocol, "routers", default_name));
        }
        for key in routers {
            let missing = |option, reason| Err(Fault::new(&format!("{}.{option}", key.label()), reason));
            let router = self.objects.entry(key.clone()).or_insert_with(|| json!({}));
            let lacks = |router: &Value, option| router[option].as_str().is_none_or(str::is_empty);
            match (protocol, lacks(router, "rule")) {
                ("http", true) => router["rule"] = format!("Host(`{default_name}`)").into(),
                ("tcp", true) => return missing("rule", "a TCP router needs a rule"),
                _ => {}
            }
            match (&services[..], lacks(router, "service")) {
                (_, false) => {}
                ([only], true) => router["service"] = only.name.as_str().into(),
                (_, true) => return missing("service", "the container has several services; name one"),
            }
        }
        Ok(())
    }
}
