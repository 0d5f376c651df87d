//! The pages of one cluster.

mod definition;
mod diagnosis;
pub(super) mod join;
mod logs;
mod node;
mod nodes;
mod overview;
mod placement;
mod search;
mod service;
mod services;
mod task;
mod tasks;

use axum::response::Response;

use crate::reply::PageError;
use crate::visit::Visit;

type PageResult = Result<Response, PageError>;

pub(crate) async fn show(visit: &Visit<'_>, path: &[&str]) -> PageResult {
    match *path {
        [] => overview::show(visit).await,
        ["add-node"] => join::show(visit),
        ["definitions", name] => definition::show(visit, name).await,
        ["nodes"] => nodes::show(visit).await,
        ["nodes", id] => node::show(visit, id).await,
        ["placement"] => placement::show(visit).await,
        ["search"] => search::show(visit).await,
        ["services"] => services::show(visit).await,
        ["services", name] => service::show(visit, name).await,
        ["tasks"] => tasks::show(visit).await,
        ["tasks", id] => task::show(visit, id).await,
        ["tasks", id, "logs"] => logs::show(visit, id).await,
        _ => Err(PageError::no_page()),
    }
}
