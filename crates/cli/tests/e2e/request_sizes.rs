//! The limit on a request's head.

use crate::harness::{Cluster, exchange};

#[test]
fn a_long_head_is_refused_although_it_arrives_whole() {
    let cluster = Cluster::server();
    let status = |length| {
        let request = http::Request::get("/healthz").header("long", "a".repeat(length));
        // The server may close before it has read the rest, which resets the connection.
        exchange(&cluster.address, &request.body(()).unwrap().into_parts().0, b"")
            .map_or(431, |(status, _)| status)
    };
    assert_eq!([60_000, 66_000, 100_000].map(status), [200, 431, 431]);
}
