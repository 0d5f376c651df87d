//! Finds, from a definition alone, a label that would leave a container without its routes.
//!
//! The feed refuses only what would harm other containers. Traefik disables a router for much more, and that is
//! found here too, so that a deployment can fail before it replaces the tasks that work.

use std::collections::BTreeSet;

use serde_json::Value;
use stowline_definition::feed_labels::TRAEFIK_LABEL;
use stowline_model::spec::{ContainerSpec, TaskSpec};

use super::labels::{self, Definitions, Key};
use super::values::{self, texts};
use super::{options, rule, server};
use crate::{LabelError, endpoint};

/// A label within this many edits of one of Traefik's is taken for a typo.
const MAX_TYPO_EDITS: usize = 2;
/// Each provider's name is one of these, or begins with one and goes on with a namespace or a plugin's name.
const PROVIDERS: [&str; 15] = [
    "consul",
    "docker",
    "ecs",
    "etcd",
    "file",
    "http",
    "internal",
    "knative",
    "kubernetes",
    "nomad",
    "plugin-",
    "redis",
    "rest",
    "swarm",
    "zookeeper",
];
const STRATEGIES: [&str; 5] = ["", "wrr", "p2c", "hrw", "leasttime"];
/// Traefik keeps the priorities above this for its own routers.
const MAX_PRIORITY: i64 = i64::MAX - 1000;

fn is_typo(text: &str, meant: &str) -> bool {
    text.len() < 2 * meant.len()
        && (1..=MAX_TYPO_EDITS).contains(&strsim::osa_distance(&text.to_ascii_lowercase(), meant))
}

/// Checks a container that is not enabled. It may be meant for another provider, so only a mistake in
/// `traefik.enable` counts.
fn check_enable_label(container: &ContainerSpec) -> Result<(), LabelError> {
    let labels = &container.docker.labels;
    if let Some((label, value)) = labels.iter().find(|(name, _)| name.eq_ignore_ascii_case(TRAEFIK_LABEL)) {
        return match options::flag(value) {
            Ok(_) => Ok(()),
            Err(reason) => Err(LabelError::new(label, reason)),
        };
    }
    let has_routing =
        labels.keys().filter_map(|label| label.strip_prefix("traefik.")).any(labels::is_routing);
    match labels
        .iter()
        .find(|(label, value)| is_typo(label, TRAEFIK_LABEL) && options::flag(value) != Ok(false))
    {
        Some((label, _)) if has_routing => {
            Err(LabelError::new(label, format!("expected the label {TRAEFIK_LABEL}")))
        }
        _ => Ok(()),
    }
}

fn check_root(label: &str) -> Result<(), LabelError> {
    match label.split_once('.') {
        Some((root, key)) if is_typo(root, "traefik") && labels::is_routing(key) => {
            Err(LabelError::new(label, "expected it to begin with traefik"))
        }
        _ => Ok(()),
    }
}

/// Returns the services and middlewares that an object refers to, each as an option, a section and a name.
pub(super) fn references(object: &Value) -> impl Iterator<Item = (&'static str, &'static str, &str)> {
    let options = [
        ("service", "services", &object["service"]),
        ("middlewares", "middlewares", &object["middlewares"]),
        ("chain.middlewares", "middlewares", &object["chain"]["middlewares"]),
        ("errors.service", "services", &object["errors"]["service"]),
    ];
    options
        .into_iter()
        .flat_map(|(option, section, value)| texts(value).map(move |name| (option, section, name)))
}

/// Checks a reference. Another task may define any name of this provider, but only a name that a label can
/// hold.
fn check_name(key: &Key, section: &str, reference: &str) -> Result<(), String> {
    let provider = reference.split('@').nth(1).unwrap_or("http");
    if !PROVIDERS.iter().any(|known| provider.starts_with(known)) {
        return Err(format!("Traefik has no provider {provider:?}"));
    }
    match key.resolve(section, reference) {
        Some(Key { name, .. })
            if name.is_empty() || name.contains(['.', '[', ']']) || name.trim() != name =>
        {
            Err(format!("no label can define the name {name:?}"))
        }
        _ => Ok(()),
    }
}

fn check_router(key: &Key, router: &Value) -> Result<(), LabelError> {
    if router["priority"].as_i64().is_some_and(|priority| priority > MAX_PRIORITY) {
        return Err(key.error("priority", format!("the highest priority is {MAX_PRIORITY}")));
    }
    let Some(text) = router["rule"].as_str() else { return Ok(()) };
    let syntax = router["ruleSyntax"].as_str().unwrap_or_default();
    rule::check(&key.protocol, syntax, text, router["tls"].is_object())
        .map_err(|reason| key.error("rule", reason))
}

fn check_service(key: &Key, service: &Value) -> Result<(), LabelError> {
    match service["loadBalancer"]["strategy"].as_str() {
        Some(strategy) if !STRATEGIES.contains(&strategy) => {
            Err(key.error("loadbalancer.strategy", format!("expected one of {}", STRATEGIES[1..].join(", "))))
        }
        _ => Ok(()),
    }
}

fn check_middleware(key: &Key, middleware: &Value) -> Result<(), LabelError> {
    let kinds = Vec::from_iter(
        middleware.as_object().into_iter().flatten().filter(|(_, options)| options.is_object()),
    );
    match kinds[..] {
        [(kind, options)] => values::middleware(kind, options)
            .map_err(|(option, reason)| key.error(&format!("{kind}.{option}"), reason)),
        [] => Err(LabelError::new(
            &key.label(),
            "a middleware cannot be turned off; remove it from its routers",
        )),
        [(one, _), (other, _), ..] => Err(LabelError::new(
            &key.label(),
            format!("a middleware is of one kind, and this is both {one} and {other}"),
        )),
    }
}

/// Checks each router and all that it uses. Traefik never builds what no router uses.
fn check_routes(Definitions { objects, .. }: &Definitions) -> Result<(), LabelError> {
    let routers = objects.keys().filter(|key| key.section == "routers");
    let mut steps = Vec::from_iter(routers.map(|key| (key.clone(), false)));
    let (mut open, mut done) = (BTreeSet::new(), BTreeSet::new());
    while let Some((key, is_leaving)) = steps.pop() {
        let Some(object) = objects.get(&key).filter(|_| !done.contains(&key)) else { continue };
        if is_leaving {
            done.insert(key);
            continue;
        }
        if !open.insert(key.clone()) {
            return Err(LabelError::new(&key.label(), "it uses itself"));
        }
        match key.section.as_str() {
            "routers" => check_router(&key, object)?,
            "services" => check_service(&key, object)?,
            _ => check_middleware(&key, object)?,
        }
        steps.push((key.clone(), true));
        for (option, section, name) in references(object) {
            check_name(&key, section, name).map_err(|reason| key.error(option, reason))?;
            steps.extend(key.resolve(section, name).map(|next| (next, false)));
        }
    }
    Ok(())
}

fn check(spec: &TaskSpec, container: &ContainerSpec) -> Result<(), LabelError> {
    if !labels::is_enabled(container) {
        return check_enable_label(container);
    }
    container.docker.labels.keys().try_for_each(|label| check_root(label))?;
    let definitions = labels::read(spec, container, "NAME")?;
    for (key, options) in &definitions.servers {
        server(key, options, |port| {
            endpoint::check_port(spec, container, port, key.transport()).map(|()| String::new())
        })?;
    }
    check_routes(&definitions)
}

pub(crate) fn first_mistake(spec: &TaskSpec, container: &ContainerSpec) -> Option<LabelError> {
    check(spec, container).err()
}
