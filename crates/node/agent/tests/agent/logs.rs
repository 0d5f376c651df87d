//! Log streams.

use std::collections::BTreeMap;

use stowline_model::id::TaskId;
use stowline_model::link::{LogFrame, MAX_AGENT_MESSAGE_BYTES, ServerMessage};
use stowline_model::spec::{Condition, RestartPolicy};

use crate::node::{FIRST, Node, SECOND, after, optional, shell, task, toolbox};
use crate::server::{Link, Server, Socket, read};

async fn open(server: &Server, link: &mut Link, task: TaskId) -> Socket {
    link.send(&ServerMessage::OpenLogs { ticket: "ticket".to_owned(), task }).await;
    server.socket().await
}

/// Returns each container's lines, followed by `END` or its problem.
async fn collect(mut socket: Socket) -> BTreeMap<String, Vec<String>> {
    let mut output = BTreeMap::<_, Vec<_>>::new();
    while let Some(frame) = read::<LogFrame>(&mut socket).await {
        assert!(serde_json::to_vec(&frame).unwrap().len() < MAX_AGENT_MESSAGE_BYTES);
        match frame {
            LogFrame::Lines { container, lines } => {
                output.entry(container).or_default().extend(lines.into_iter().map(|line| line.text));
            }
            LogFrame::End { container, problem } => {
                output.entry(container).or_default().push(problem.unwrap_or_else(|| "END".to_owned()));
            }
            LogFrame::Unknown => {}
        }
    }
    output
}

#[tokio::test]
async fn a_stream_waits_for_containers_and_ends_each_even_if_it_never_starts() {
    let server = Server::new().await;
    for node in [Some(Node::without_docker(&server)), Node::with_docker(&server)].into_iter().flatten() {
        let spec = task([
            optional(toolbox("init", "echo first")),
            after("init", Condition::Success, toolbox("app", "echo second")),
            optional(after("hold", Condition::Complete, toolbox("never", "echo third"))),
            optional(toolbox("hold", "pause")),
        ]);
        let agent = node.start().await;
        let mut link = server.link().await;
        link.run(FIRST, &spec).await;
        let live = collect(open(&server, &mut link, FIRST).await).await;
        assert_eq!(live["init"], ["first", "END"]);
        assert_eq!(live["app"], ["second", "END"]);
        assert_eq!(live["never"], ["END"]);
        assert_eq!(collect(open(&server, &mut link, FIRST).await).await, live);
        assert_eq!(collect(open(&server, &mut link, SECOND).await).await, BTreeMap::new());
        agent.shutdown().await;
    }
}

#[tokio::test]
async fn a_stream_follows_restarts_without_losing_or_repeating_a_line() {
    let server = Server::new().await;
    let node = Node::without_docker(&server);
    let marker = node.directory.path().join("marker");
    let script =
        format!("[ -e {0} ] && seq 5001 10000 && exit 0; : > {0}; seq 5000; exit 1", marker.display());
    let mut job = shell("job", &script);
    job.restart_policy = Some(RestartPolicy { ignored_exit_codes: vec![0], attempt_period_seconds: 0 });
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([job])).await;
    let output = collect(open(&server, &mut link, FIRST).await).await;
    let expected: Vec<_> = (1..=10_000).map(|number| number.to_string()).chain(["END".to_owned()]).collect();
    assert!(output["job"] == expected, "{} lines", output["job"].len());
    agent.shutdown().await;
}

#[tokio::test]
async fn streams_are_capped_and_a_peer_that_leaves_frees_its_place() {
    let server = Server::new().await;
    let node = Node::without_docker(&server);
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(FIRST, &task([shell("app", "echo here; sleep 999")])).await;
    let mut held = Vec::new();
    for _ in 0..64 {
        held.push(open(&server, &mut link, FIRST).await);
    }
    let refused = collect(open(&server, &mut link, FIRST).await).await;
    assert_eq!(refused["app"], ["the node already has 64 log streams open"]);
    held.pop();
    crate::server::in_time(async {
        loop {
            let mut socket = open(&server, &mut link, FIRST).await;
            while let Some(frame) = read(&mut socket).await {
                if matches!(frame, LogFrame::Lines { .. }) {
                    return;
                }
            }
        }
    })
    .await;
    agent.shutdown().await;
}
