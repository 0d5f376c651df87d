//! The server's side of the link, one step at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use stowline_model::id::{InstanceId, StoreIdentity, TaskId};
use stowline_model::link::{
    AgentMessage, Desired, Hello, PROTOCOL_VERSION, Refusal, RefusalCode, RunOrder, ServerMessage, StopOrder,
    Welcome,
};
use stowline_model::observation::{Stop, StopCode, TaskObservation, TaskReport, TaskStatus};
use stowline_model::spec::TaskSpec;
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

pub(crate) type Socket = WebSocketStream<TcpStream>;

/// Turns a hang into a failure. Nothing is meant to come near it.
pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(stowline_testkit::DEADLINE, work).await.expect("the wait never ended")
}

/// Returns the next text message, or `None` once the peer has closed.
pub(crate) async fn read<T: serde::de::DeserializeOwned>(socket: &mut Socket) -> Option<T> {
    in_time(async {
        loop {
            if let Message::Text(text) = socket.next().await?.ok()? {
                return Some(serde_json::from_str(&text).unwrap());
            }
        }
    })
    .await
}

pub(crate) struct Server {
    listener: TcpListener,
    pub(crate) welcome: Welcome,
}

impl Server {
    pub(crate) async fn new() -> Self {
        let welcome = Welcome {
            epoch: 0,
            rewound: false,
            protocol: PROTOCOL_VERSION,
            store: StoreIdentity { id: "store".to_owned(), incarnation: "first".to_owned() },
            instance: InstanceId::new(1, 1),
            cluster: "default".to_owned(),
            region: "us-east-1".to_owned(),
            task_arn_prefix: "arn:aws:ecs:us-east-1:000000000000:task/default/".to_owned(),
            heartbeat_milliseconds: 600_000,
        };
        Self { listener: TcpListener::bind("127.0.0.1:0").await.unwrap(), welcome }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.listener.local_addr().unwrap())
    }

    /// Skips the dials of agents that have been shut down since.
    pub(crate) async fn socket(&self) -> Socket {
        loop {
            let (stream, _) = in_time(self.listener.accept()).await.unwrap();
            if let Ok(socket) = tokio_tungstenite::accept_async(stream).await {
                return socket;
            }
        }
    }

    pub(crate) async fn greeted(&self) -> Link {
        loop {
            let mut socket = self.socket().await;
            if let Some(AgentMessage::Hello(hello)) = read(&mut socket).await {
                return Link { socket, hello: *hello, generation: 0, reports: BTreeMap::new() };
            }
        }
    }

    /// The desired set is left to the caller.
    pub(crate) async fn link(&self) -> Link {
        let mut link = self.greeted().await;
        link.send(&ServerMessage::Welcome(self.welcome.clone())).await;
        link
    }
}

pub(crate) struct Link {
    pub(crate) socket: Socket,
    pub(crate) hello: Hello,
    generation: u64,
    reports: BTreeMap<TaskId, TaskReport>,
}

impl Link {
    pub(crate) async fn send(&mut self, message: &impl serde::Serialize) {
        self.socket.send(Message::text(serde_json::to_string(message).unwrap())).await.unwrap();
    }

    pub(crate) async fn refuse(&mut self, code: RefusalCode) {
        self.send(&ServerMessage::Refused(Refusal { code, message: "Scripted.".to_owned() })).await;
    }

    pub(crate) async fn desire(&mut self, desired: Desired) {
        self.generation += 1;
        self.send(&ServerMessage::Desired(Desired { generation: self.generation, ..desired })).await;
    }

    pub(crate) async fn run(&mut self, task: TaskId, spec: &TaskSpec) {
        let run =
            vec![RunOrder { spec: Arc::new(spec.clone()), origin: Default::default(), tasks: vec![task] }];
        self.desire(Desired { run, ..Desired::default() }).await;
    }

    pub(crate) async fn stop(&mut self, task: TaskId) {
        let stop = Stop { code: StopCode::UserInitiated, reason: "Task stopped by user".to_owned() };
        self.desire(Desired { stop: vec![StopOrder { task, stop }], ..Desired::default() }).await;
    }

    pub(crate) async fn until(
        &mut self,
        task: TaskId,
        holds: impl Fn(&TaskObservation) -> bool,
    ) -> TaskReport {
        loop {
            if let Some(report) = self.reports.get(&task) {
                if holds(&report.observation) {
                    return report.clone();
                }
                assert_ne!(report.observation.status, TaskStatus::Stopped, "{report:#?}");
            }
            let reports = match read(&mut self.socket).await {
                Some(AgentMessage::Reports { reports }) => reports,
                Some(
                    AgentMessage::Stranded { .. } | AgentMessage::Health(_) | AgentMessage::Samples { .. },
                ) => continue,
                _ => panic!("the link ended at {:#?}", self.reports),
            };
            for report in reports {
                assert!(self.reports.get(&report.task).is_none_or(|last| last.sequence <= report.sequence));
                self.reports.insert(report.task, report);
            }
        }
    }

    pub(crate) async fn reaches(&mut self, task: TaskId, status: TaskStatus) -> TaskObservation {
        self.until(task, |seen| seen.status == status).await.observation
    }
}
