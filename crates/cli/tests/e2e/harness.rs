//! Starts the program, calls its API, and ends what a test started, however the test ends.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use stowline_testkit::{unique, wait_for, wait_for_some};
use stowline_trust::sigv4::{self, AccessKey};
use tempfile::TempDir;

pub(crate) const NO_DOCKER: (&str, &str) = ("DOCKER_HOST", "unix:///no/such/docker.sock");

pub(crate) fn example(name: &str) -> String {
    format!("{}/../../examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A container that runs a command of the built-in image.
pub(crate) fn toolbox(name: &str, command: &[&str], more: Value) -> Value {
    merged(json!({"name": name, "image": "stowline://toolbox", "memory": 64, "command": command}), more)
}

/// A container that runs a shell script.
pub(crate) fn shell(name: &str, image: &str, script: &str, more: Value) -> Value {
    merged(json!({"name": name, "image": image, "memory": 64, "command": ["sh", "-c", script]}), more)
}

pub(crate) fn after(container: &str, condition: &str) -> Value {
    json!({"dependsOn": [{"containerName": container, "condition": condition}]})
}

pub(crate) fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// One member of each item of a list.
pub(crate) fn pluck(list: &Value, member: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[member].clone()).collect()
}

pub(crate) struct Process {
    child: Child,
    out: PathBuf,
    err: PathBuf,
}

pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

#[track_caller]
pub(crate) fn assert_one_line(Finished { code, out, err }: Finished, expected_code: i32, words: &str) {
    let errors: Vec<_> = err.lines().filter(|line| !line.starts_with("warning:")).collect();
    assert!(
        code == Some(expected_code) && out.is_empty() && errors.len() == 1 && err.contains(words),
        "{code:?} {out}{err}"
    );
}

impl Process {
    pub(crate) fn out(&self) -> String {
        fs::read_to_string(&self.out).unwrap()
    }

    pub(crate) fn err(&self) -> String {
        fs::read_to_string(&self.err).unwrap()
    }

    pub(crate) fn wait_to_print(&self, words: &str) {
        wait_for(words, || self.out().contains(words) || self.err().contains(words));
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn wait_to_end(&mut self) -> Option<i32> {
        wait_for_some("the program to end", || self.child.try_wait().unwrap()).code()
    }

    pub(crate) fn finish(mut self) -> Finished {
        let code = self.wait_to_end();
        Finished { code, out: self.out(), err: self.err() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("-- a program printed:\n{}{}", self.out(), self.err());
        }
    }
}

/// A user's home: it holds their files, their default data directory and their temporary one.
pub(crate) struct Home {
    directory: TempDir,
    pub(crate) variables: Vec<(String, String)>,
}

impl Home {
    pub(crate) fn new() -> Self {
        let mut home = Self { directory: TempDir::new().unwrap(), variables: Vec::new() };
        for name in ["HOME", "XDG_DATA_HOME", "TMPDIR"] {
            home.set((name, &home.path("")));
        }
        // These are the only variables of the machine that a program under test gets.
        home.set(("PATH", &std::env::var("PATH").unwrap_or_default()));
        home.set(("DOCKER_HOST", &stowline_testkit::engine::address()));
        // An agent would otherwise read the machine's /etc/ecs/ecs.config.
        home.set(("STOWLINE_ECS_CONFIG", "/dev/null"));
        home.set(("ECS_IMAGE_PULL_BEHAVIOR", "prefer-cached"));
        // Tests often run as root, and must leave the machine's firewall alone.
        home.set(("STOWLINE_BLOCK_INSTANCE_METADATA", "false"));
        home
    }

    pub(crate) fn without_docker() -> Self {
        let mut home = Self::new();
        home.set(NO_DOCKER);
        home
    }

    pub(crate) fn set(&mut self, (name, value): (&str, &str)) {
        self.variables.push((name.to_owned(), value.to_owned()));
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    pub(crate) fn file(&self, name: &str, content: impl ToString) -> String {
        fs::write(self.path(name), content.to_string()).unwrap();
        self.path(name)
    }

    pub(crate) fn spawn(&self, arguments: &[&str]) -> Process {
        self.spawn_program(env!("CARGO_BIN_EXE_stowline"), arguments)
    }

    pub(crate) fn spawn_program(&self, program: &str, arguments: &[&str]) -> Process {
        let [out, err] = ["out", "err"].map(|stream| PathBuf::from(self.path(&unique(stream))));
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter().cloned()).args(arguments).stdin(Stdio::null());
        let child =
            command.stdout(File::create(&out).unwrap()).stderr(File::create(&err).unwrap()).spawn().unwrap();
        Process { child, out, err }
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments).finish()
    }

    /// An agent whose data directory and host name are `name`.
    pub(crate) fn agent(&self, url: &str, name: &str, flags: &[&str]) -> Process {
        let directory = self.path(name);
        self.spawn(
            &[&["agent", "--server", url, "--data-dir", &directory, "--host-name", name], flags].concat(),
        )
    }

    /// The standard output of a command that must succeed.
    pub(crate) fn ok(&self, arguments: &[&str]) -> String {
        let Finished { code, out, err } = self.run(arguments);
        assert_eq!(code, Some(0), "{out}{err}");
        out
    }
}

fn purge_agents(directory: &Path, docker_host: &Option<String>) {
    if directory.join("agent.db").exists() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _ = runtime.block_on(stowline_agent::purge(directory, docker_host.clone()));
    }
    for entry in fs::read_dir(directory).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir())
    {
        purge_agents(&entry.path(), docker_host);
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let own =
            self.variables.iter().rfind(|(name, _)| name == "DOCKER_HOST").map(|(_, value)| value.clone());
        purge_agents(self.directory.path(), &own);
    }
}

/// One HTTP exchange. Gives the status and the body.
pub(crate) fn exchange(address: &str, head: &http::request::Parts, body: &[u8]) -> io::Result<(u16, String)> {
    exchange_whole(address, head, body).map(|(status, _, body)| (status, body))
}

/// Gives the reply's head too, between them.
pub(crate) fn exchange_whole(
    address: &str,
    head: &http::request::Parts,
    body: &[u8],
) -> io::Result<(u16, String, String)> {
    let mut request = format!("{} {} HTTP/1.0\r\ncontent-length: {}\r\n", head.method, head.uri, body.len());
    for (name, value) in &head.headers {
        request += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(&[request.as_bytes(), b"\r\n", body].concat())?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply)?;
    let reply = String::from_utf8_lossy(&reply);
    let (head, body) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), head.to_owned(), body.to_owned()))
}

/// Signs as the admin. It outlives a server, so it can be used across a restart.
#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) address: String,
    pub(crate) key: AccessKey,
}

impl Api {
    pub(crate) fn head(&self, target: &str, body: &[u8]) -> http::request::Parts {
        let prefix = if target.contains('.') { "" } else { "AmazonEC2ContainerServiceV20141113." };
        let request = http::Request::post("/").header("host", &self.address);
        let mut head =
            request.header("x-amz-target", format!("{prefix}{target}")).body(()).unwrap().into_parts().0;
        let service = stowline_wire::service(target.split_once('.').map_or("", |(prefix, _)| prefix)).0;
        sigv4::sign(&mut head, body, &self.key, "us-east-1", service, SystemTime::now()).unwrap();
        head
    }

    pub(crate) fn send(&self, target: &str, body: &[u8]) -> io::Result<(u16, Value)> {
        let (status, reply) = exchange(&self.address, &self.head(target, body), body)?;
        Ok((status, serde_json::from_str(&reply)?))
    }

    pub(crate) fn call(&self, operation: &str, request: Value) -> Value {
        let (status, reply) = self.send(operation, request.to_string().as_bytes()).unwrap();
        assert_eq!(status, 200, "{operation} {request}: {reply}");
        reply
    }

    /// Asserts the type of the error, and some words of its message.
    #[track_caller]
    pub(crate) fn refuses(&self, operation: &str, request: impl ToString, kind: &str, words: &str) -> Value {
        let request = request.to_string();
        let (status, reply) = self.send(operation, request.as_bytes()).unwrap();
        let fits = status == 400 && reply["__type"] == kind && text(&reply["message"]).contains(words);
        assert!(fits, "{operation} {request:.300}: {status} {reply}");
        reply
    }

    /// The same server, under a new key.
    pub(crate) fn with_key(&self, name: &str, role: &str, clusters: Option<&[&str]>) -> Self {
        let request = json!({"name": name, "role": role, "clusters": clusters});
        let key = serde_json::from_value(self.call("Stowline_V1.CreateAccessKey", request)).unwrap();
        Self { address: self.address.clone(), key }
    }

    /// Every item of a listing, fetched two at a time.
    pub(crate) fn all(&self, operation: &str, mut request: Value, member: &str) -> Value {
        let mut items = Vec::new();
        request["maxResults"] = json!(2);
        loop {
            let mut page = self.call(operation, request.clone());
            request["nextToken"] = page["nextToken"].take();
            let found = page[member].as_array_mut().unwrap();
            assert!(found.len() == 2 || (found.len() < 2 && request["nextToken"].is_null()));
            items.append(found);
            if request["nextToken"].is_null() {
                return items.into();
            }
        }
    }

    /// Registers the containers under a family of their own.
    pub(crate) fn register(&self, containers: &[Value], more: Value) -> String {
        let request = merged(json!({"family": unique("test"), "containerDefinitions": containers}), more);
        text(&self.call("RegisterTaskDefinition", request)["taskDefinition"]["taskDefinitionArn"]).to_owned()
    }

    pub(crate) fn run(&self, definition: &str) -> String {
        let reply = self.call("RunTask", json!({"taskDefinition": definition}));
        assert_eq!(reply["failures"], json!([]));
        text(&reply["tasks"][0]["taskArn"]).to_owned()
    }

    pub(crate) fn launch(&self, containers: &[Value]) -> String {
        self.run(&self.register(containers, json!({})))
    }

    pub(crate) fn task(&self, arn: &str) -> Value {
        self.call("DescribeTasks", json!({"tasks": [arn]}))["tasks"][0].clone()
    }

    /// Fails at once if the task stops in some other state.
    pub(crate) fn task_when(&self, arn: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for_some("a task's state", || {
            let task = self.task(arn);
            assert!(holds(&task) || task["lastStatus"] != "STOPPED", "{task:#}");
            holds(&task).then_some(task)
        })
    }

    pub(crate) fn task_is(&self, arn: &str, status: &str) -> Value {
        self.task_when(arn, |task| task["lastStatus"] == status)
    }

    /// Each container's steps, in seconds on its node's clock.
    pub(crate) fn timeline(&self, arn: &str) -> Value {
        self.call("Stowline_V1.DescribeTaskTimeline", json!({"task": arn}))["containers"].take()
    }

    pub(crate) fn instances(&self, filter: &str) -> Vec<String> {
        let mut reply = self.call("ListContainerInstances", json!({"filter": filter}));
        serde_json::from_value(reply["containerInstanceArns"].take()).unwrap()
    }

    pub(crate) fn instance(&self, arn: &str) -> Value {
        self.call("DescribeContainerInstances", json!({"containerInstances": [arn]}))["containerInstances"][0]
            .take()
    }
}

/// A server in a home's default data directory.
pub(crate) struct Cluster {
    pub(crate) api: Api,
    pub(crate) server: Process,
    arguments: Vec<String>,
    pub(crate) home: Home,
}

impl std::ops::Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// An address of its own, so that nothing can take the port while a server restarts.
pub(crate) fn loopback_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    format!("127.{}.{middle}.{low}:{}", high + 100, 18000 + NEXT.fetch_add(1, Ordering::Relaxed))
}

pub(crate) fn is_healthy(address: &str) -> bool {
    let head = http::Request::get("/healthz").body(()).unwrap().into_parts().0;
    exchange(address, &head, b"").is_ok_and(|(status, _)| status == 200)
}

impl Cluster {
    /// `arguments` begins with `server` or `up`.
    pub(crate) fn start(home: Home, arguments: &[&str]) -> Self {
        let address = loopback_address();
        let arguments = [arguments, &["--listen", &address]].concat();
        let server = home.spawn(&arguments);
        wait_for("the server", || is_healthy(&address));
        let key = stowline_trust::data_dir::admin_key(home.path("stowline").as_ref()).unwrap().unwrap();
        let arguments: Vec<_> = arguments.into_iter().map(str::to_owned).collect();
        let cluster = Self { api: Api { address, key }, server, arguments, home };
        wait_for("the local agent", || cluster.arguments[0] != "up" || !cluster.instances("").is_empty());
        cluster
    }

    pub(crate) fn server() -> Self {
        Self::start(Home::new(), &["server"])
    }

    pub(crate) fn restart(&mut self) {
        self.server.kill();
        self.server = self.home.spawn(&self.arguments.iter().map(String::as_str).collect::<Vec<_>>());
        wait_for("the server", || is_healthy(&self.address));
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) fn token(&self) -> String {
        self.home.ok(&["token", "create"]).trim().to_owned()
    }

    pub(crate) fn wait_until_connected(&self, name: &str, connected: bool) -> String {
        let filter = format!("ec2InstanceId == {name} and agentConnected == {connected}");
        wait_for_some(&filter, || self.instances(&filter).pop())
    }

    /// Starts, or starts again, the agent whose host name is `name`. Gives its instance's ARN too.
    pub(crate) fn agent(&self, name: &str, flags: &[&str]) -> (Process, String) {
        let token = ["--token", &self.token()];
        let token = if Path::new(&self.home.path(name)).exists() { &[] } else { &token[..] };
        let agent = self.home.agent(&self.url(), name, &[token, flags].concat());
        (agent, self.wait_until_connected(name, true))
    }

    /// As `agent`, with its engine at `docker_host`, which may be that of an `EngineRelay`.
    pub(crate) fn agent_on(&mut self, docker_host: &str, name: &str, flags: &[&str]) -> (Process, String) {
        self.home.set(("DOCKER_HOST", docker_host));
        let agent = self.agent(name, flags);
        self.home.variables.pop();
        agent
    }

    pub(crate) fn simulate(&self, fleet: Value) -> Process {
        let file = self.home.file(&unique("fleet"), fleet);
        let nodes = self.home.spawn(&["simulate", &file, "--server", &self.url(), "--token", &self.token()]);
        nodes.wait_to_print("ready");
        nodes
    }
}

/// Gives the target prefix and the name of every operation that is served.
pub(crate) fn operations() -> impl Iterator<Item = (&'static str, &'static str)> {
    stowline_server::SERVICES.routes().map(|route| (route.prefix, route.name))
}
