//! Diagnose: gathers what is known of a task, a service or a node, and has it put into words.
//!
//! All that it tells can be read through other operations of the same role and scope.

use stowline_model::id::TaskId;
use stowline_model::record::LaunchedTask;
use stowline_model::words::{command, counted};

use super::service::{Case, Witness};
use super::task::Surroundings;
use super::{Condition, Diagnose, Diagnosis, Finding, data, node, output, pending, task};
use crate::api::arns::{cluster_name, known_instance_id, service_name};
use crate::api::input::present;
use crate::api::{Api, Reply};
use crate::error::ApiError;

fn sentence(text: impl Into<String>) -> String {
    format!("{}.", text.into().trim_end().trim_end_matches('.'))
}

impl Diagnosis {
    pub(super) fn new(condition: Condition, headline: impl Into<String>) -> Self {
        Self {
            condition,
            degraded: false,
            headline: sentence(headline),
            findings: Vec::new(),
            placement: None,
            advice: Vec::new(),
            deployment: None,
        }
    }

    pub(super) fn note(&mut self, text: impl Into<String>) {
        self.findings.push(Finding { text: sentence(text), ..Finding::default() });
    }

    pub(super) fn advise(&mut self, text: impl Into<String>) {
        self.advice.extend(Some(text.into()).filter(|text| !text.is_empty()));
    }

    /// Carries on with a diagnosis that lies behind this one, whose advice is the nearer to the root.
    pub(super) fn include(&mut self, lead: &str, task: Option<TaskId>, inner: Self) {
        let is_told = self.headline.ends_with(&inner.headline);
        let text = if is_told { sentence(lead) } else { format!("{lead}: {}", inner.headline) };
        self.findings.push(Finding { text, task: task.map(|id| id.to_string()), ..Finding::default() });
        self.findings.extend(inner.findings);
        self.advice.splice(..0, inner.advice);
        self.placement = self.placement.take().or(inner.placement);
    }
}

async fn of_task(api: &Api, task: &LaunchedTask) -> Result<Diagnosis, ApiError> {
    let look = api.view(|control, now| {
        let stranded = control.any_instance(task.task.instance).map_or(0, |node| node.stranded().count());
        // A task as the API shows it has no health while its node is away, and this tells what it last had.
        let task = control.task(task.task.id).unwrap_or(task);
        let own = pending::diagnose(control, task)
            .unwrap_or_else(|| task::diagnose(task, Surroundings::of(control, task, now)));
        Ok((node::qualify(control, task, own), stranded))
    });
    let (mut diagnosis, stranded) = look.await?;
    if stranded > 0 && diagnosis.condition == Condition::Failed {
        diagnosis.advise(format!(
            "Its node also runs {}, whose ports and memory are not counted; see {}.",
            counted(stranded, "stranded task"),
            command(&task.launch.cluster, "tasks stranded"),
        ));
    }
    output::attach(api, task, &mut diagnosis).await;
    Ok(diagnosis)
}

async fn of_service(api: &Api, cluster: &str, name: &str) -> Result<Diagnosis, ApiError> {
    let case = api.decide(|control, now| Case::of(control, cluster, name, now)).await?;
    // One that ended long ago may have been pruned.
    let witness = match api.find_tasks(None, Vec::from_iter(case.witness())).await?.into_values().next() {
        Some(task) => Some(Witness { diagnosis: of_task(api, &task).await?, task }),
        None => None,
    };
    let key = case.service.key;
    let events =
        if case.needs_event() { api.engine.read(move |store| store.events(key)).await? } else { Vec::new() };
    let complaint = events.iter().find_map(|event| case.complaint(&event.message));
    Ok(case.diagnose(witness, complaint, data::render(api, &case.service)))
}

pub(super) async fn diagnose(api: &Api, request: Diagnose) -> Reply<Diagnose> {
    let cluster = cluster_name(request.cluster.as_deref());
    match (present(request.task), present(request.service), present(request.container_instance)) {
        (Some(task), None, None) => of_task(api, &api.named_task(Some(cluster), &task).await?).await,
        (None, Some(service), None) => of_service(api, cluster, service_name(&service)).await,
        (None, None, Some(instance)) => {
            let id = known_instance_id(&instance)?;
            api.view(|control, _| Ok(node::diagnose(control, control.instance(cluster, id)?))).await
        }
        _ => Err(ApiError::invalid("Give either task or service, or else containerInstance.")),
    }
}
