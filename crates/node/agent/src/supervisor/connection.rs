//! The supervisor's side of the link: what it tells the server, and what it does when told.

use std::sync::Arc;

use stowline_lifecycle::Event;
use stowline_model::id::TaskId;
use stowline_model::link::{Hello, StorePosition, StrandedTask, Welcome};
use stowline_model::node::NodeHealth;

use super::task::Command;
use super::{News, Supervisor, exec, logs};
use crate::journal::Change;
use crate::link::{self, Node, Wish};
use crate::roster::{Membership, Order, Roster};
use crate::status::State;
use crate::{Error, blocking, identity};

/// A server that restarts is back within a few tries, which is not worth a warning.
const QUIET_FAILURES: u32 = 3;

impl Node for Supervisor {
    fn hello(&mut self) -> Option<Hello> {
        self.facts_are_sent = true;
        self.health_is_sent = true;
        Some(link::hello_as(&self.identity, self.hello.clone()))
    }

    async fn welcomed(&mut self, welcome: Welcome) -> Result<(), Error> {
        // First, since a node that has joined is started without its token.
        let (endpoint, data_dir) = (self.endpoint.clone(), self.shared.config.data_dir.clone());
        blocking(move || endpoint.keep_ca(&data_dir)).await?;
        let membership = Membership::after(self.identity.membership.as_ref(), &welcome);
        self.roster.connect(&membership.incarnation());
        if self.identity.membership.replace(membership.clone()).as_ref() != Some(&membership) {
            self.shared.journal.commit(Change::Joined(membership)).await?;
            let (data_dir, identity) = (self.shared.config.data_dir.clone(), self.identity.clone());
            blocking(move || identity::keep_spare(&data_dir, &identity)).await?;
        }
        if welcome.rewound {
            tracing::warn!("the server's store went back in time, so tasks that it lacks are left running");
        }
        self.publisher.set(State::Connected { cluster: welcome.cluster.clone(), instance: welcome.instance });
        if self.warned_of.take().is_some() {
            tracing::info!("connected to the server at {}", self.endpoint);
        }
        if self.welcome.is_none() {
            if self.shared.is_unconfirmed {
                let data_dir = self.shared.config.data_dir.clone();
                // After a failure the next agent only waits for the server once more.
                let _ = blocking(move || identity::confirm(&data_dir)).await;
            }
            self.shared.is_sole_agent.cancel();
            self.status.send_modify(|status| status.admission = Some(Ok(welcome.clone())));
            self.chores.spawn(self.shared.runtimes.clone().warm_up());
        }
        self.welcome = Some(welcome);
        Ok(())
    }

    fn disconnected(&mut self, cause: Error, failures: u32) -> Result<(), Error> {
        // A node that has been welcomed is the original, and goes on trying.
        if self.welcome.is_none() && self.rival.is_alive(&cause) {
            return Err(identity::mark_as_duplicate(&self.shared.config.data_dir));
        }
        let (is_stuck, reason) = (cause.needs_operator(), cause.to_string());
        if is_stuck && self.identity.membership.is_none() {
            return Err(cause);
        }
        self.publisher.set(if is_stuck { State::Failed { reason } } else { State::Waiting { reason } });
        if is_stuck && self.welcome.is_none() {
            self.status.send_modify(|status| status.admission = Some(Err(cause.clone())));
        }
        let notable = is_stuck || failures >= QUIET_FAILURES || matches!(cause, Error::Refused(_));
        if notable && self.warned_of.as_ref() != Some(&cause) {
            tracing::warn!("{cause} (the agent keeps trying)");
            self.warned_of = Some(cause);
        }
        Ok(())
    }

    fn roster(&mut self) -> &mut Roster {
        &mut self.roster
    }

    fn saw(&mut self, position: StorePosition) {
        if let Some(membership) = &mut self.identity.membership {
            let is_same_term = membership.seen.replace(position).is_some_and(|it| it.term == position.term);
            let change = if is_same_term { Change::Seen } else { Change::Joined };
            // The journal keeps its order, so this is durable by the time that any of the orders is.
            drop(self.shared.journal.commit(change(membership.clone())));
        }
    }

    fn poll_health(&mut self) -> Option<NodeHealth> {
        (!std::mem::replace(&mut self.health_is_sent, true)).then(|| self.hello.health.clone())
    }

    fn carry_out(&mut self, order: Order) {
        match order {
            Order::Run(task, spec) => {
                let origin = self.roster.origin(task).cloned().unwrap_or_default();
                if let Err(error) = self.accept(task, spec, origin) {
                    let _ = self.shared.news.send(News::Failure(error));
                }
            }
            Order::Stop(task, stop) => self.command(task, Command::Handle(Event::Stop(stop))),
            Order::Release(task) => {
                self.command(task, Command::Release);
                self.drop_surplus();
            }
            Order::Reclaim(task) => {
                if let Some(membership) = &self.identity.membership {
                    self.command(task, Command::Reclaim { incarnation: membership.incarnation() });
                }
            }
            Order::Strand(task) => {
                // The server holds a stateful service back by this name, also after the agent restarts.
                if let Some(origin) = self.roster.origin(task) {
                    drop(self.shared.journal.commit(Change::Attribute(task, origin.clone())));
                }
                tracing::warn!(
                    "the server's store or this node's journal does not know task {task}, which is left running; \
                     see `stowline tasks stranded`"
                );
            }
        }
    }

    fn describe(&self, task: TaskId) -> StrandedTask {
        let assignment = self.handles.get(&task).map(|handle| &handle.assignment);
        StrandedTask {
            task,
            definition: assignment.map(|it| format!("{}:{}", it.spec.family, it.spec.revision)),
            service: self
                .roster
                .origin(task)
                .or(assignment.map(|it| &it.origin))
                .and_then(|it| it.service.clone()),
        }
    }

    fn open_logs(&mut self, ticket: String, task: TaskId) {
        let (handle, streams) = (self.handles.get(&task).cloned(), Arc::clone(&self.log_streams));
        self.chores.spawn(logs::serve(self.endpoint.clone(), ticket, handle, streams));
    }

    fn open_exec(&mut self, ticket: String, task: TaskId) {
        self.chores.spawn(exec::serve(self.endpoint.clone(), ticket, self.handles.get(&task).cloned()));
    }

    async fn changed(&mut self) -> Result<(), Error> {
        tokio::select! {
            // A task's last report is taken in before its end.
            biased;
            Some(news) = self.news.recv() => {
                self.take_in(news)?;
                while let Ok(news) = self.news.try_recv() {
                    self.take_in(news)?;
                }
                self.drop_surplus();
            }
            Some(ended) = self.tasks.join_next() => {
                let task = ended.map_err(|error| Error::Internal(error.to_string()))??;
                self.handles.remove(&task);
                self.surplus.remove(&task);
                self.shared.metadata.remove(task);
                self.roster.forget(task);
            }
            Some(chore) = self.chores.join_next() => chore.map_err(|error| Error::Internal(error.to_string()))?,
        }
        Ok(())
    }

    fn wish(&self) -> Wish {
        if self.facts_are_sent { Wish::Stay } else { Wish::Redial }
    }
}
