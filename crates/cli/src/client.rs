//! Finds a Stowline server and calls it. No path leads from here to AWS.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use stowline_server::data_dir;
use stowline_server::sigv4::{self, AccessKey};
use stowline_wire::{ErrorBody, Operation, ecs};

use crate::system::{self, variable};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Covers `stowline up & stowline env`, where the server is a moment behind.
const STARTUP_WAIT: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct Connection {
    /// The data directory of a running server. Without it: STOWLINE_ENDPOINT, else the default directory.
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Connection {
    /// `None` when no server was named and none runs in the default directory.
    pub(crate) async fn find(&self) -> Result<Option<Client>> {
        if let Some(directory) = &self.data_dir {
            return wait_for(directory).await.map(Some);
        }
        if let Some(endpoint) = variable("STOWLINE_ENDPOINT") {
            let key = key_from("STOWLINE").or_else(|| key_from("AWS")).context(
                "STOWLINE_ENDPOINT is set, but no key: set STOWLINE_ACCESS_KEY_ID and STOWLINE_SECRET_ACCESS_KEY",
            )?;
            let region = variable("AWS_DEFAULT_REGION").unwrap_or_else(|| "us-east-1".to_owned());
            return Client::new(&endpoint, key, region).map(Some);
        }
        let Ok(directory) = system::default_data_dir() else { return Ok(None) };
        Client::live(&directory).await
    }

    pub(crate) async fn connect(&self) -> Result<Client> {
        match self.find().await? {
            Some(client) => Ok(client),
            None => wait_for(&system::default_data_dir()?).await,
        }
    }
}

async fn wait_for(directory: &Path) -> Result<Client> {
    let deadline = Instant::now() + STARTUP_WAIT;
    loop {
        if let Some(client) = Client::live(directory).await? {
            return Ok(client);
        }
        ensure!(
            Instant::now() < deadline,
            "no server is running in {}; start one with `stowline up`, or name one with --data-dir or STOWLINE_ENDPOINT",
            directory.display()
        );
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn key_from(prefix: &str) -> Option<AccessKey> {
    Some(AccessKey {
        access_key_id: variable(&format!("{prefix}_ACCESS_KEY_ID"))?,
        secret_access_key: variable(&format!("{prefix}_SECRET_ACCESS_KEY"))?,
    })
}

/// The server understood the request and said no, so sending it again would not help.
#[derive(Debug)]
pub(crate) struct Refused(pub(crate) ErrorBody);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.0.message, self.0.kind)
    }
}

impl std::error::Error for Refused {}

#[derive(Clone)]
pub(crate) struct Client {
    http: hyper_util::client::legacy::Client<HttpConnector, Full<Bytes>>,
    authority: String,
    pub(crate) key: AccessKey,
    pub(crate) region: String,
}

impl Client {
    fn new(endpoint: &str, key: AccessKey, region: String) -> Result<Self> {
        let uri =
            endpoint.parse::<Uri>().ok().filter(|uri| uri.scheme_str().is_none_or(|scheme| scheme == "http"));
        let authority = uri.as_ref().and_then(Uri::authority).with_context(|| {
            format!(
                "{endpoint:?} is not an endpoint that this release can use; write it as http://127.0.0.1:8470"
            )
        })?;
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
        Ok(Self { http, authority: authority.to_string(), key, region })
    }

    /// The server that last announced itself in a data directory, with its admin key.
    pub(crate) fn announced(directory: &Path) -> Result<Option<Self>> {
        let (Some(server), Some(key)) = (data_dir::announcement(directory)?, data_dir::admin_key(directory)?)
        else {
            return Ok(None);
        };
        Self::new(&server.url, key, server.region).map(Some)
    }

    /// A killed server leaves its address behind, and another may have taken it. Only the right one
    /// knows the directory's key.
    async fn live(directory: &Path) -> Result<Option<Self>> {
        let Some(mut client) = Self::announced(directory)? else { return Ok(None) };
        let probe = ecs::ListClustersRequest { max_results: Some(1), ..Default::default() };
        if !matches!(tokio::time::timeout(CONNECT_TIMEOUT, client.call(&probe)).await, Ok(Ok(_))) {
            return Ok(None);
        }
        client.key = key_from("STOWLINE").unwrap_or(client.key);
        Ok(Some(client))
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.authority)
    }

    pub(crate) async fn call<R: Operation>(&self, request: &R) -> Result<R::Reply> {
        let call = async { collect(self.stream(request).await?).await };
        let body = tokio::time::timeout(CALL_TIMEOUT, call).await;
        let body =
            body.with_context(|| format!("{} did not answer within {CALL_TIMEOUT:?}", self.url()))??;
        serde_json::from_slice(&body)
            .with_context(|| format!("cannot read the reply of {} to {}", self.url(), R::NAME))
    }

    /// The body of a successful reply, as it arrives.
    pub(crate) async fn stream<R: Operation>(&self, request: &R) -> Result<Incoming> {
        let body = Bytes::from(serde_json::to_vec(request)?);
        let (mut head, ()) = Request::post(format!("{}/", self.url()))
            .header(HOST, &self.authority)
            .header(CONTENT_TYPE, stowline_wire::CONTENT_TYPE)
            .header(sigv4::TARGET_HEADER, format!("{}.{}", R::PREFIX, R::NAME))
            .body(())?
            .into_parts();
        sigv4::sign(&mut head, &body, &self.key, &self.region, SystemTime::now())?;
        let reply = self.http.request(Request::from_parts(head, Full::new(body))).await.map_err(|error| {
            anyhow!("cannot reach {} ({}); is the server running?", self.url(), anyhow!(error).root_cause())
        })?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply.into_body());
        }
        match serde_json::from_slice::<ErrorBody>(&collect(reply.into_body()).await?) {
            Ok(error) if status.is_client_error() => Err(Refused(error).into()),
            Ok(error) => bail!("{}", Refused(error)),
            Err(_) => bail!("{} answered {status}; is it a Stowline server?", self.url()),
        }
    }
}

async fn collect(body: Incoming) -> Result<Bytes> {
    Ok(Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| anyhow!(error))?.to_bytes())
}
