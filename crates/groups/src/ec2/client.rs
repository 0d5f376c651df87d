//! A client of EC2's query protocol. It sends signed forms, reads XML, and retries when that may help.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{self, SignableBody, SignableRequest, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use roxmltree::{Document, Node};
use stowline_trust::{DialError, Dialer, ServerUrl, Trust};

use super::{Settings, credentials, variable};

const API_VERSION: &str = "2016-11-15";
const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
const MAX_REPLY_BYTES: usize = 64 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TRIES: u32 = 8;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const THROTTLED: [&str; 4] =
    ["RequestLimitExceeded", "Throttling", "ThrottlingException", "RequestThrottled"];
/// The error codes for which another instance type or zone may succeed. Some of them come with status 500.
const NO_CAPACITY: [&str; 8] = [
    "InsufficientInstanceCapacity",
    "InsufficientHostCapacity",
    "InsufficientReservedInstanceCapacity",
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "Unsupported",
];

pub(super) type Form = Vec<(String, String)>;

#[derive(Debug, thiserror::Error)]
#[error("{code}: {message}")]
pub(super) struct ApiError {
    status: StatusCode,
    pub(super) code: String,
    message: String,
}

impl ApiError {
    fn read(status: StatusCode, body: &str) -> Self {
        let document = Document::parse(body).ok();
        let error = document
            .as_ref()
            .and_then(|document| document.descendants().find(|node| node.has_tag_name("Error")));
        let member = |name| error.and_then(|error| text(error, name)).map(str::to_owned);
        Self {
            status,
            code: member("Code").unwrap_or_else(|| format!("HTTP {}", status.as_u16())),
            message: member("Message").unwrap_or_else(|| "the reply gives no reason".to_owned()),
        }
    }

    pub(super) fn lacks_capacity(&self) -> bool {
        NO_CAPACITY.contains(&&*self.code)
    }

    fn is_retryable(&self) -> bool {
        let throttled = self.status == StatusCode::TOO_MANY_REQUESTS || THROTTLED.contains(&&*self.code);
        throttled || (self.status.is_server_error() && !self.lacks_capacity())
    }
}

pub(super) fn child<'a, 'text>(node: Node<'a, 'text>, name: &str) -> Option<Node<'a, 'text>> {
    node.children().find(|child| child.tag_name().name() == name)
}

pub(super) fn text<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    child(node, name)?.text().map(str::trim).filter(|text| !text.is_empty())
}

pub(super) fn items<'a, 'text>(
    node: Node<'a, 'text>,
    set: &str,
) -> impl Iterator<Item = Node<'a, 'text>> + use<'a, 'text> {
    child(node, set).into_iter().flat_map(|set| set.children().filter(Node::is_element))
}

/// Sleeps for a time that doubles with each try. Jitter spreads out launches that were throttled together.
pub(super) async fn back_off(tries: u32) {
    tokio::time::sleep((FIRST_BACKOFF * (1 << tries)).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
}

pub(super) struct Client {
    dialer: Dialer,
    region: String,
    credentials: Credentials,
}

impl Client {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let region = settings.region.clone().context("the settings name no region")?;
        // AWS_ENDPOINT_URL is left alone, since `stowline env` points it at Stowline.
        let endpoint = settings.endpoint.clone().or_else(|| variable("AWS_ENDPOINT_URL_EC2"));
        let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
        let url: ServerUrl =
            endpoint.unwrap_or_else(|| format!("https://ec2.{region}.amazonaws.com{suffix}")).parse()?;
        let credentials = credentials::find(settings.profile.as_deref())?;
        Ok(Self { dialer: Dialer::new(url, Trust::default()), region, credentials })
    }

    fn request(&self, body: &str) -> Result<http::Request<Full<Bytes>>> {
        let identity = self.credentials.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("ec2")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let headers = [("host", self.dialer.url().authority()), ("content-type", FORM)];
        let signable =
            SignableRequest::new("POST", "/", headers.into_iter(), SignableBody::Bytes(body.as_bytes()))?;
        let (instructions, _) = http_request::sign(signable, &parameters.into())?.into_parts();
        let all = headers.into_iter().chain(instructions.headers());
        let request =
            all.fold(http::Request::post("/"), |request, (name, value)| request.header(name, value));
        Ok(request.body(body.to_owned().into())?)
    }

    async fn exchange(&self, request: http::Request<Full<Bytes>>) -> Result<String> {
        let stream = TokioIo::new(self.dialer.dial().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| anyhow!(error))?;
        let body = String::from_utf8_lossy(&body.to_bytes()).into_owned();
        if head.status.is_success() { Ok(body) } else { Err(ApiError::read(head.status, &body).into()) }
    }

    /// Calls an action, which must be safe to repeat, and passes the reply's root to `read`.
    pub(super) async fn call<T>(
        &self,
        action: &str,
        form: &Form,
        read: impl FnOnce(Node) -> Option<T>,
    ) -> Result<T> {
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", API_VERSION)])
            .extend_pairs(form)
            .finish();
        let mut tries = 0;
        let reply = loop {
            let outcome = tokio::time::timeout(REQUEST_TIMEOUT, self.exchange(self.request(&body)?)).await;
            let error = match outcome.unwrap_or_else(|_| Err(anyhow!("there was no answer in time"))) {
                Ok(reply) => break reply,
                Err(error) => error,
            };
            let is_permanent =
                error.downcast_ref().is_some_and(|api_error: &ApiError| !api_error.is_retryable())
                    || matches!(error.downcast_ref(), Some(DialError::Untrusted { .. }));
            if is_permanent || tries + 1 == MAX_TRIES {
                return Err(error.context(action.to_owned()));
            }
            back_off(tries).await;
            tries += 1;
        };
        // Another service's page must not pass for a list of no instances.
        let document = Document::parse(&reply).ok();
        let root = document.as_ref().map(Document::root_element);
        let root = root.filter(|root| root.tag_name().name() == format!("{action}Response"));
        root.and_then(read)
            .with_context(|| format!("{action}: {} did not reply as EC2 does", self.dialer.url()))
    }
}
