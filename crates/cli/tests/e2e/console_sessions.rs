//! What keeps a console session to its own browser and its own key.

use crate::console::{Browser, HOME, SIGN_IN, with_key};
use crate::harness::{Cluster, Home};

fn server() -> Cluster {
    Cluster::start(Home::without_docker(), &["server"])
}

#[test]
fn neither_the_cookie_nor_the_address_of_a_session_opens_the_console_alone() {
    let cluster = server();
    let [owner, other] = [(); 2].map(|()| Browser::signed_in(&cluster));
    assert!(owner.is_signed_in());
    let id = owner.root.rsplit('/').next().unwrap();
    assert!(id.len() >= 32 && owner.root != other.root, "another port can ask for {}", owner.root);

    let mut stranger = Browser::new(&cluster.address);
    stranger.cookie = owner.cookie.clone();
    for path in
        ["/console", HOME, SIGN_IN, "/console/sessions", "/console/sessions//clusters/default", &other.root]
    {
        let page = stranger.send("GET", path, "");
        assert!(
            page.body.contains("Secret access key") || page.header("location").starts_with(SIGN_IN),
            "{path}"
        );
        assert!(!page.head.contains(id) && !page.body.contains(id), "{path}");
    }

    // Whoever is passed an address signs in as themselves, and comes to the same page.
    let redirect = other.send("GET", &format!("{}/clusters/default/nodes?state=active", owner.root), "");
    let query = redirect.header("location").strip_prefix("/console/sign-in?").unwrap();
    let arrival = other.send("POST", SIGN_IN, &format!("{}&{query}", with_key(&cluster)));
    let page = arrival.header("location");
    assert!(page.ends_with("/clusters/default/nodes?state=active") && !page.contains(id), "{page}");
    assert_eq!(owner.get(HOME).header("referrer-policy"), "same-origin");
}

#[test]
fn no_number_of_sign_outs_and_links_of_one_key_ends_those_of_another() {
    let cluster = server();
    let admin = Browser::signed_in(&cluster);
    let link = cluster.home.ok(&["console"]);
    let viewer = cluster.with_key("viewer", "read-only", None);
    for _ in 0..1001 {
        assert_eq!(Browser::signed_in(&viewer).post("/console/sign-out", "").status, 303);
        viewer.call("Stowline_V1.CreateConsoleLink", serde_json::json!({}));
    }
    assert!(admin.is_signed_in());
    assert_eq!(admin.send("POST", SIGN_IN, link.trim().split_once('?').unwrap().1).status, 303);
}
