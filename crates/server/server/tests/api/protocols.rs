//! How the gateway knows an operation, whatever else is served at its path.

use stowline_apitest::{TestServer, exchange_whole};
use stowline_server::SERVICES;

#[test]
fn a_target_prefix_is_known_with_or_without_its_namespace() {
    let server = TestServer::start(SERVICES);
    for prefix in ["CloudTrail_20131101", "com.amazonaws.cloudtrail.v20131101.CloudTrail_20131101"] {
        let request = http::Request::post("/")
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", format!("{prefix}.DescribeTrails"));
        let head = request.body(()).unwrap().into_parts().0;
        let (_, _, reply) = exchange_whole(&server.address, &head, b"{}").unwrap();
        assert!(reply.contains("Stowline does not support DescribeTrails."), "{reply}");
    }
}

#[test]
fn a_reply_has_no_header_of_the_consoles_route_at_the_same_path() {
    let server = TestServer::start(SERVICES);
    let (status, head, _) =
        exchange_whole(&server.address, &server.head("ListClusters", b"{}"), b"{}").unwrap();
    assert!(status == 200 && !head.contains("allow:"), "{head}");
}
