//! Sending stored output.

use futures_util::SinkExt;
use serde_json::json;
use stowline_model::observation::TaskStatus;
use stowline_model::stream::{Batch, Receipt};
use tokio_tungstenite::tungstenite::Message;

use crate::node::{FIRST, Node, SECOND, eventually, shell, task};
use crate::server::{Server, read};

#[tokio::test]
async fn a_shipment_is_sent_again_until_it_is_taken_even_after_its_task_has_gone() {
    let server = Server::new().await;
    let mut node = Node::without_docker(&server);
    node.config.cleanup_wait = std::time::Duration::ZERO;
    let agent = node.start().await;
    let mut link = server.link().await;
    link.run(SECOND, &task([shell("unstored", "echo nothing")])).await;
    link.reaches(SECOND, TaskStatus::Stopped).await;

    let mut app = shell("app", "seq 3");
    app.log = serde_json::from_value(json!({"driver": "awslogs", "options": {}})).unwrap();
    link.run(FIRST, &task([app])).await;
    link.reaches(FIRST, TaskStatus::Stopped).await;
    link.desire(stowline_model::link::Desired { release: vec![FIRST, SECOND], ..Default::default() }).await;
    eventually(async || node.journalled_tasks() == 0).await;
    let unanswered: Vec<Batch> = read(&mut server.socket().await).await.unwrap();

    let (mut socket, mut taken) = (server.socket().await, Vec::<Batch>::new());
    while !taken.last().is_some_and(|batch| batch.last) {
        taken.extend(read::<Vec<Batch>>(&mut socket).await.unwrap());
        socket.send(Message::text(json!(Receipt::Taken).to_string())).await.unwrap();
    }
    assert!(taken.starts_with(&unanswered));
    let numbered = taken.iter().flat_map(|batch| (batch.first..).zip(&batch.lines));
    let lines: Vec<_> = numbered.map(|(number, line)| (number, line.text.as_str())).collect();
    assert_eq!(lines, [(0, "1"), (1, "2"), (2, "3")]);
    let spools = node.config.data_dir.join("runtime/output");
    eventually(async || std::fs::read_dir(&spools).unwrap().count() == 0).await;
    agent.shutdown().await;
}
