use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use stowline_definition::file::Purpose;
use stowline_model::id::InstanceId;
use stowline_model::node::NodeFacts;
use stowline_placement::{Fleet, Node, Request};
use stowline_wire::ecs::{
    self, PlacementConstraint, PlacementConstraintType, PlacementStrategy, PlacementStrategyType,
};
use stowline_wire::stowline::placement::{
    ExplainPlacement, MAX_EXPLAINED_COUNT, PlacementExplained, find_instance,
};

use crate::client::Connection;
use crate::files::{self, FileOptions};
use crate::terminal;

/// Show where a task would be placed, or why it would not be. Nothing is started.
///
/// Exits 0 if every copy fits now, and 1 if not.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stowline explain web:7 --count 20\n  \
                        stowline explain task.json --fleet fleet.json")]
pub(crate) struct Args {
    /// A task definition file, or a registered FAMILY, FAMILY:REVISION or ARN.
    #[arg(value_name = "FILE_OR_FAMILY")]
    definition: String,
    /// The cluster to place in.
    #[arg(long, value_name = "NAME", default_value = "default")]
    cluster: String,
    /// How many copies to place.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = 1..=i64::from(MAX_EXPLAINED_COUNT))]
    count: i64,
    /// Give one instance's verdict: its id, the start of its id, or its host name.
    #[arg(long, value_name = "ID")]
    node: Option<String>,
    /// Place on the empty nodes of a fleet file, with no server.
    #[arg(long, value_name = "FLEET.json", conflicts_with_all = ["cluster", "data_dir"])]
    fleet: Option<PathBuf>,
    /// Add a constraint, as RunTask can: a memberOf expression, or distinctInstance.
    #[arg(long, value_name = "EXPRESSION")]
    constraint: Vec<String>,
    /// Add a strategy: random, binpack:cpu, binpack:memory, spread:instanceId or spread:attribute:NAME.
    #[arg(long, value_name = "TYPE[:FIELD]", value_parser = strategy)]
    strategy: Vec<PlacementStrategy>,
    /// The task group [default: family:FAMILY]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Print JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    file: FileOptions,
}

fn strategy(text: &str) -> Result<PlacementStrategy, &'static str> {
    let (kind, field) =
        text.split_once(':').map_or((text, None), |(kind, field)| (kind, Some(field.to_owned())));
    let kind =
        PlacementStrategyType::parse(kind).ok_or("a strategy is random, binpack:FIELD or spread:FIELD")?;
    Ok(PlacementStrategy { r#type: Some(kind), field })
}

fn constraint(text: String) -> PlacementConstraint {
    match PlacementConstraintType::parse(&text) {
        Some(kind) => PlacementConstraint { r#type: Some(kind), expression: None },
        None => {
            PlacementConstraint { r#type: Some(PlacementConstraintType::MemberOf), expression: Some(text) }
        }
    }
}

/// Whether the argument is a path. A family holds no full stop or slash, so a mistyped path is reported as a
/// missing file.
fn names_a_file(text: &str) -> bool {
    text == "-" || Path::new(text).is_file() || (!text.starts_with("arn:") && text.contains(['.', '/', '\\']))
}

fn offline(
    definition: &ecs::TaskDefinition,
    nodes: Vec<NodeFacts>,
    request: ExplainPlacement,
) -> Result<PlacementExplained> {
    let (constraints, strategies) = (request.placement_constraints, request.placement_strategy);
    let plan = stowline_definition::plan(
        definition,
        None,
        &constraints.unwrap_or_default(),
        &strategies.unwrap_or_default(),
    )?;
    let group = request.group.unwrap_or_else(|| plan.spec.default_group());
    let placement = Request::new(plan.spec.demand(), &group, &plan.rules)?;

    let (mut fleet, mut names) = (Fleet::default(), Vec::new());
    for (sequence, facts) in (1..).zip(nodes) {
        // The same file gives the same ids each time, so that one can be passed to --node.
        let id = InstanceId::new(sequence, sequence.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        names.push((id, facts.host_name.clone()));
        let NodeFacts { host_name, agent_version, capacity, attributes, .. } = facts;
        let registered_at = SystemTime::now().into();
        fleet.upsert(
            id,
            Node {
                host_name,
                agent_version,
                registered_at,
                capacity,
                attributes,
                connected: true,
                draining: false,
            },
        );
    }
    let Some(name) = request.container_instance else {
        return Ok(PlacementExplained::Explanation(Box::new(
            fleet.explain(&placement, request.count.unwrap_or(1)),
        )));
    };
    let id = find_instance(names.iter().map(|(id, name)| (*id, name.as_str())), &name)
        .map_err(|error| anyhow!(error))?;
    Ok(PlacementExplained::Verdict(Box::new(
        fleet.verdict(id, &placement).context("the node has left the fleet")?,
    )))
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    let from_file = args.fleet.is_some() || names_a_file(&args.definition);
    ensure!(
        from_file || args.file == FileOptions::default(),
        "the File and Task flags need a file, and there is none called {}",
        args.definition
    );
    let load = || {
        files::registrable(
            files::load(Path::new(&args.definition), &args.file.inputs(Purpose::Explain))?.request,
        )
    };
    let definition = from_file.then(load).transpose()?;
    let request = ExplainPlacement {
        cluster: Some(args.cluster),
        task_definition: definition.is_none().then_some(args.definition),
        definition: definition.as_ref().map(|definition| definition.to_request()),
        count: args.count.try_into().ok(),
        group: args.group,
        overrides: None,
        network_configuration: None,
        placement_constraints: Some(args.constraint.into_iter().map(constraint).collect()),
        placement_strategy: Some(args.strategy),
        container_instance: args.node,
    };
    let explained = match args.fleet.zip(definition) {
        Some((fleet, file)) => offline(&file.definition, files::fleet(&fleet)?, request)?,
        None => args.connection.connect().await?.call(&request).await?,
    };
    let (fits, text, json) = match &explained {
        PlacementExplained::Explanation(explanation) => {
            (explanation.fits(), explanation.to_string(), terminal::json(explanation)?)
        }
        PlacementExplained::Verdict(verdict) => {
            (verdict.fits(), verdict.to_string(), terminal::json(verdict)?)
        }
    };
    terminal::print(if args.json { &json } else { text.trim_end() })?;
    Ok(if fits { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
