//! The console's guards, without a browser. The `console` interop suite has one.

use nix::sys::signal::Signal;
use serde_json::json;
use stowline_testkit::postgres::Postgres;

use crate::harness::{Api, Cluster, Home, assert_one_line, exchange_whole, pluck, text, toolbox};
use crate::monitoring::metric;
use crate::replicas::replica;

pub(crate) const HOME: &str = "/console/clusters/default";
pub(crate) const SIGN_IN: &str = "/console/sign-in";

pub(crate) struct Page {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: String,
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> &'a str {
    let rest = text.split_once(before).unwrap_or_else(|| panic!("no {before} in {text}")).1;
    rest.split(after).next().unwrap()
}

impl Page {
    pub(crate) fn header(&self, name: &str) -> &str {
        between(&self.head, &format!("\r\n{name}: "), "\r\n")
    }

    #[track_caller]
    fn assert_shows(&self, status: u16, words: &str) {
        assert!(self.status == status && self.body.contains(words), "{}\n{}", self.head, self.body);
    }
}

#[derive(Clone)]
pub(crate) struct Browser {
    address: String,
    host: String,
    origin: Option<String>,
    pub(crate) cookie: String,
    /// This is the path of the browser's session, which takes the place of `/console`.
    pub(crate) root: String,
    token: String,
}

impl Browser {
    pub(crate) fn new(address: &str) -> Self {
        let (address, origin) = (address.to_owned(), Some(format!("http://{address}")));
        let (cookie, root, token) = (String::new(), "/console".to_owned(), String::new());
        Self { host: address.clone(), address, origin, cookie, root, token }
    }

    pub(crate) fn signed_in(api: &Api) -> Self {
        let mut browser = Self::new(&api.address);
        browser.sign_in(&with_key(api));
        browser
    }

    fn sign_in(&mut self, form: &str) -> Page {
        let page = self.send("POST", SIGN_IN, form);
        self.cookie = page.header("set-cookie").split(';').next().unwrap().to_owned();
        self.root = between(page.header("set-cookie"), "Path=", ";").to_owned();
        self.token = between(&self.get(HOME).body, "name=\"csrf\" value=\"", "\"").to_owned();
        page
    }

    pub(crate) fn send(&self, method: &str, path: &str, body: &str) -> Page {
        let mut request = http::Request::builder().method(method).uri(path);
        if let Some(origin) = &self.origin {
            request = request.header("origin", origin);
        }
        let request =
            request.header("host", &self.host).header("cookie", format!("other=1; {}", self.cookie));
        let head = request.body(()).unwrap().into_parts().0;
        let (status, head, body) = exchange_whole(&self.address, &head, body.as_bytes()).unwrap();
        Page { status, head, body }
    }

    /// Puts a page's plain address under the path of the browser's session.
    fn url(&self, path: &str) -> String {
        let is_plain =
            path == "/console" || path == "/console/sign-out" || path.starts_with("/console/clusters/");
        if is_plain { path.replacen("/console", &self.root, 1) } else { path.to_owned() }
    }

    pub(crate) fn get(&self, path: &str) -> Page {
        self.send("GET", &self.url(path), "")
    }

    pub(crate) fn post(&self, path: &str, form: &str) -> Page {
        self.send("POST", &self.url(path), &format!("csrf={}&{form}", self.token))
    }

    pub(crate) fn is_signed_in(&self) -> bool {
        !self.get("/console").header("location").starts_with(SIGN_IN)
    }
}

pub(crate) fn with_key(api: &Api) -> String {
    let secret = api.key.secret_access_key.replace('+', "%2B");
    format!("id={}&secret={secret}", api.key.access_key_id)
}

fn last_part(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap()
}

fn create_service(cluster: &Cluster, count: u32) {
    let definition = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    cluster.call(
        "CreateService",
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": count}),
    );
}

fn desired_count(cluster: &Cluster) -> u64 {
    cluster.call("DescribeServices", json!({"services": ["web"]}))["services"][0]["desiredCount"]
        .as_u64()
        .unwrap()
}

#[test]
fn a_link_signs_in_once_and_with_the_key_that_asked_for_it() {
    let mut cluster = Cluster::server();
    cluster.server.wait_to_print(&format!("the web console is at {}/console", cluster.url()));
    assert_one_line(cluster.home.run(&["console", "--cluster", "absent"]), 1, "ClusterNotFoundException");
    let viewer = cluster.with_key("viewer", "read-only", None).key;
    cluster.home.set(("STOWLINE_ACCESS_KEY_ID", &viewer.access_key_id));
    cluster.home.set(("STOWLINE_SECRET_ACCESS_KEY", &viewer.secret_access_key));
    let link = cluster.home.ok(&["console", "--cluster", "default"]);
    let path = link.trim().strip_prefix(&cluster.url()).unwrap();
    let form = path.split_once('?').unwrap().1;

    let mut browser = Browser::new(&cluster.address);
    let preview = browser.get(path);
    assert!(preview.status == 200 && !preview.head.contains("set-cookie"));
    assert_eq!(browser.sign_in(form).header("location"), browser.url(HOME));
    browser.get(HOME).assert_shows(200, "<b>viewer</b><small>Role: read-only</small>");
    Browser::new(&cluster.address).send("POST", SIGN_IN, form).assert_shows(403, "has been used");
}

#[test]
fn a_key_signs_in_only_with_its_secret_and_is_led_only_to_the_console() {
    let cluster = Cluster::server();
    let mut browser = Browser::new(&cluster.address);
    assert_eq!(browser.get("/").header("location"), "/console");
    let detour = browser.get(&format!("{HOME}/nodes?state=active"));
    let next = detour.header("location").strip_prefix("/console/sign-in?").unwrap();
    for form in [String::new(), format!("id={}", cluster.key.access_key_id), with_key(&cluster) + "x"] {
        browser.send("POST", SIGN_IN, &form).assert_shows(403, "No access key has that id and secret");
    }

    let page = browser.sign_in(&format!("{}&{next}", with_key(&cluster)));
    assert_eq!(page.header("location"), browser.url(&format!("{HOME}/nodes?state=active")));
    assert!(page.header("set-cookie").ends_with("; HttpOnly; SameSite=Lax"));
    for elsewhere in
        ["//site.example/", "http://site.example/console/clusters/", "/console/clusters/%0D%0Aa:b"]
    {
        assert_eq!(
            browser.sign_in(&format!("{}&next={elsewhere}", with_key(&cluster))).header("location"),
            browser.root
        );
    }
    browser.origin = Some(format!("https://{}", cluster.address));
    assert!(browser.sign_in(&with_key(&cluster)).header("set-cookie").ends_with("; Secure"));
}

#[test]
fn a_session_outlasts_a_restart_but_not_a_sign_out_or_its_key() {
    let mut cluster = Cluster::server();
    let [stays, leaves] = [(); 2].map(|()| Browser::signed_in(&cluster));
    let revoked = Browser::signed_in(&cluster.with_key("ci", "admin", None));
    assert!(leaves.post("/console/sign-out", "").header("set-cookie").contains("Max-Age=0"));
    cluster.call("Stowline_V1.RevokeAccessKey", json!({"key": "ci"}));
    let altered = Browser { cookie: stays.cookie.replacen('=', "=AAAA", 1), ..stays.clone() };
    let signed_in = || [&stays, &leaves, &revoked, &altered].map(Browser::is_signed_in);
    assert_eq!(signed_in(), [true, false, false, false]);
    cluster.restart();
    assert_eq!(signed_in(), [true, false, false, false]);
}

#[test]
fn a_form_needs_its_own_session_s_token_and_the_console_s_origin() {
    let cluster = Cluster::server();
    create_service(&cluster, 0);
    let ([browser, other], scale) =
        ([(); 2].map(|()| Browser::signed_in(&cluster)), format!("{HOME}/services/web/scale"));
    for token in [String::new(), other.token] {
        Browser { token, ..browser.clone() }.post(&scale, "count=1").assert_shows(403, "another session");
    }
    let other_port = format!("http://{}:1", cluster.address.split(':').next().unwrap());
    for origin in [None, Some("null"), Some("http://site.example"), Some(&other_port)] {
        let foreign = Browser { origin: origin.map(str::to_owned), ..browser.clone() };
        foreign.post(&scale, "count=1").assert_shows(403, "Origin");
        foreign.send("POST", SIGN_IN, &with_key(&cluster)).assert_shows(403, "Origin");
    }
    assert_eq!(browser.get(&format!("{scale}?count=1&csrf={}", browser.token)).status, 404);
    assert_eq!(browser.send("PUT", &scale, "").status, 405);
    browser.post(&scale, &format!("count=1&more={}", "x".repeat(20_000))).assert_shows(413, "limited to");
    browser.post(&scale, "count=many").assert_shows(400, "must be a whole number");
    assert_eq!(desired_count(&cluster), 0);
    assert_eq!(browser.post(&scale, "count=1").status, 303);
    assert_eq!(desired_count(&cluster), 1);
}

#[test]
fn the_console_answers_only_to_its_own_names_and_always_under_its_policy() {
    let cluster = Cluster::server();
    let browser = Browser::signed_in(&cluster);
    for (host, status) in [
        ("localhost:9", 200),
        ("[::1]", 200),
        ("site.example", 421),
        ("127.0.0.1.site.example", 421),
        ("", 421),
    ] {
        assert_eq!(
            Browser { host: host.to_owned(), ..browser.clone() }.get(SIGN_IN).status,
            status,
            "{host}"
        );
    }
    let pages = [
        (SIGN_IN, 200),
        ("/console", 303),
        (HOME, 200),
        ("/console/assets/console.js", 200),
        ("/console/assets/absent", 404),
        ("/console/clusters/absent", 404),
        ("/console/clusters/default/tasks/absent", 404),
        ("/console/clusters/default/placement?definition=absent", 400),
    ];
    for (path, status) in pages {
        let page = browser.get(path);
        let policy = page.header("content-security-policy");
        assert_eq!((page.status, page.header("x-content-type-options")), (status, "nosniff"), "{path}");
        assert!(
            policy.starts_with("default-src 'none'")
                && policy.contains("frame-ancestors 'none'")
                && !policy.contains("unsafe")
        );
    }
    assert_eq!(browser.get(HOME).header("cache-control"), "no-store");
}

#[test]
fn each_role_is_offered_and_allowed_exactly_its_own_actions_and_they_are_audited() {
    let cluster = Cluster::server();
    let _nodes = cluster.simulate(json!([{"count": 1, "cpu": 1024, "memory": 1024}]));
    let node = cluster.instances("").remove(0);
    create_service(&cluster, 0);
    for (role, allowed) in [("read-only", 0), ("deployer", 2), ("admin", 4)] {
        let browser = Browser::signed_in(&cluster.with_key(&format!("a-{role}"), role, None));
        let task = cluster.launch(&[toolbox("app", &["pause"], json!({}))]);
        let actions = [
            ("/services/web".to_owned(), "/scale", "count=0"),
            (format!("/tasks/{}", last_part(&task)), "/stop", ""),
            (format!("/nodes/{}", last_part(&node)), "/drain", ""),
            ("/add-node".to_owned(), "", "linux=shell&windows=powershell"),
        ];
        for (rank, (page, action, form)) in actions.into_iter().enumerate() {
            let (shown, target) = (browser.get(&format!("{HOME}{page}")), format!("{HOME}{page}{action}"));
            assert_eq!(
                shown.body.contains(&format!("action=\"{}\"", browser.url(&target))),
                rank < allowed,
                "{role} {target}"
            );
            let done = browser.post(&target, form);
            assert!(
                if rank < allowed { done.status < 400 } else { done.status == 403 },
                "{role} {target}: {}",
                done.body
            );
        }
    }
    assert_eq!(cluster.instance(&node)["status"], "DRAINING");
    let entries = cluster.call("Stowline_V1.ListAuditEntries", json!({}))["entries"].take();
    let of = |actor: &str| {
        let own = entries.as_array().unwrap().iter().rev().filter(|entry| entry["actorName"] == actor);
        pluck(&own.cloned().collect(), "operation")
    };
    assert_eq!(of("a-read-only"), json!([]));
    assert_eq!(of("a-deployer"), json!(["ecs:UpdateService", "ecs:StopTask"]));
    assert_eq!(
        of("a-admin").as_array().unwrap()[2..],
        ["ecs:UpdateContainerInstancesState", "stowline:CreateJoinToken"]
    );
}

#[test]
fn a_key_that_is_limited_to_one_cluster_sees_and_changes_no_other() {
    let cluster = Cluster::server();
    create_service(&cluster, 0);
    cluster.call("CreateCluster", json!({"clusterName": "lab"}));
    let browser = Browser::signed_in(&cluster.with_key("lab", "admin", Some(&["lab"])));
    assert_eq!(browser.get("/console").header("location"), browser.url("/console/clusters/lab"));
    let own = browser.get("/console/clusters/lab");
    assert!(own.status == 200 && !own.body.contains("/clusters/default"));
    for page in
        ["", "/services", "/services/web", "/tasks", "/nodes", "/search?name=web", "/placement?service=web"]
    {
        browser.get(&format!("{HOME}{page}")).assert_shows(403, "limited to the clusters lab");
    }
    browser
        .post(&format!("{HOME}/services/web/scale"), "count=1")
        .assert_shows(403, "limited to the clusters lab");
    let denied = r#"stowline_requests_total{api="ecs",operation="UpdateService",outcome="denied"}"#;
    assert_eq!(metric(&cluster, denied), Some(1.0));
    browser.get(&format!("{HOME}/add-node")).assert_shows(403, "may not make");
    browser.post(&format!("{HOME}/add-node"), "linux=unread").assert_shows(403, "may not make");
    assert_eq!(desired_count(&cluster), 0);
}

#[test]
fn only_a_sound_post_makes_a_join_token_and_a_node_joins_with_it() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let (browser, page) = (Browser::signed_in(&cluster), format!("{HOME}/add-node"));
    browser.get(&page).assert_shows(200, "Make a token");
    browser.post(&page, "linux=powershell&windows=powershell").assert_shows(400, "format for Linux");
    browser.post(&page, "linux=shell&windows=powershell&attributes=a+b%3Dc").assert_shows(400, "a b");
    let tokens = || cluster.call("Stowline_V1.ListJoinTokens", json!({}))["tokens"].take();
    assert_eq!(tokens(), json!([]));

    let scripts = browser.post(&page, "linux=shell&windows=powershell&limit=1&attributes=disk%3Dssd").body;
    let [linux, windows] =
        ["linux", "windows"].map(|os| between(&scripts, &format!("id=\"script-{os}\""), "</pre>"));
    let token = between(linux, "token = &quot;", "&quot;");
    assert!(
        linux.contains("systemctl")
            && linux.contains("ssd")
            && windows.contains(token)
            && !windows.contains("systemctl")
    );
    let _agent = cluster.home.agent(&cluster.url(), "new", &["--token", token]);
    cluster.wait_until_connected("new", true);
    assert_eq!(pluck(&tokens(), "maxUses"), json!([1]));
}

#[test]
fn nodes_are_paged_and_filtered() {
    let cluster = Cluster::server();
    let zone = |count, zone| json!({"count": count, "cpu": 1024, "memory": 1024, "attributes": {"ecs.availability-zone": zone}});
    let _nodes = cluster.simulate(json!([zone(110, "a"), zone(5, "b")]));
    let browser = Browser::signed_in(&cluster);
    let rows = |page: &Page| page.body.matches("<tr id=\"node-").count();
    let follow = |page: &Page, relation: &str| {
        browser.get(&between(&page.body, &format!("rel=\"{relation}\" href=\""), "\"").replace("&amp;", "&"))
    };
    let first = browser.get(&format!("{HOME}/nodes?filter=attribute:ecs.availability-zone+==+a"));
    let second = follow(&first, "next");
    let third = follow(&second, "next");
    assert_eq!([&first, &second, &third].map(rows), [50, 50, 10]);
    assert!(!third.body.contains("rel=\"next\"") && follow(&third, "prev").body == second.body);

    let node = cluster.instance(&cluster.instances("").pop().unwrap());
    browser
        .get(&format!("{HOME}/nodes?filter={}", &text(&node["ec2InstanceId"])[1..]))
        .assert_shows(200, last_part(text(&node["containerInstanceArn"])));
    browser.get(&format!("{HOME}/nodes?state=disconnected")).assert_shows(200, "No node matches");
    browser.get(&format!("{HOME}/nodes?filter=attribute:a+==")).assert_shows(200, "Invalid filter");
}

#[test]
fn a_follower_serves_the_console_under_its_own_name_and_a_session_survives_the_leader() {
    let Some(database) = Postgres::start() else { return };
    let leader = replica(&database.url(), &["--lease-time", "10m"]);
    let follower =
        replica(&database.url(), &["--lease-time", "10m", "--advertise-url", "https://second.example"]);
    let named = |server: &Cluster| Browser {
        host: "second.example".to_owned(),
        origin: Some("https://second.example".to_owned()),
        ..Browser::new(&server.address)
    };
    assert_eq!(named(&leader).get(SIGN_IN).status, 421);
    let [mut stays, mut leaves] = [named(&follower), named(&follower)];
    stays.sign_in(follower.home.ok(&["console"]).trim().split_once('?').unwrap().1);
    leaves.sign_in(&with_key(&follower));
    leaves.post("/console/sign-out", "");

    leader.server.signal(Signal::SIGTERM);
    assert_eq!(leader.server.finish().code, Some(0));
    assert_eq!([&stays, &leaves].map(Browser::is_signed_in), [true, false]);
}

/// Returns the body of a page of the default cluster, as its admin sees it.
pub(crate) fn page(api: &Api, path: &str) -> String {
    Browser::signed_in(api).get(&format!("{HOME}{path}")).body
}
