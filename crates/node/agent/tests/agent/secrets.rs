//! Fetching secrets from a server that is slow to give them.

use futures_util::SinkExt;
use stowline_model::observation::TaskStatus;
use stowline_model::secrets::{Delivery, Values};
use tokio_tungstenite::tungstenite::Message;

use crate::node::{FIRST, Node, shell, task};
use crate::server::Server;

#[tokio::test]
async fn a_request_that_is_dropped_or_garbled_is_made_again() {
    let server = Server::new().await;
    let node = Node::without_docker(&server);
    let agent = node.start().await;
    let mut link = server.link().await;
    let mut app = shell("app", "exit $CODE");
    app.secrets.insert("CODE".to_owned(), "/code".to_owned());
    link.run(FIRST, &task([app])).await;

    let environment = [("CODE".to_owned(), "42".to_owned())].into();
    let given = serde_json::to_string(&Delivery::Given(Values { environment, ..Values::default() })).unwrap();
    // Once for the whole task, and once for the container.
    for _ in 0..2 {
        drop(server.socket().await);
        for answer in ["{", &given] {
            server.socket().await.send(Message::text(answer)).await.unwrap();
        }
    }
    assert_eq!(link.reaches(FIRST, TaskStatus::Stopped).await.containers[0].exit_code, Some(42));
    agent.shutdown().await;
}
