//! The one STS operation, GetCallerIdentity, which Terraform and deploy tools call when they start.
//!
//! STS takes a form and answers in XML, errors included.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;

use crate::{ApiError, Leader, Principal};

pub(crate) const SERVICE: &str = "sts";
const NAMESPACE: &str = "https://sts.amazonaws.com/doc/2011-06-15/";

/// Whether a request is in the protocol of STS and IAM, whose clients can read only XML.
pub(crate) fn is_form(headers: &http::HeaderMap) -> bool {
    let form = headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
    form && !headers.contains_key(stowline_trust::sigv4::TARGET_HEADER)
}

fn element(name: &str, text: &str) -> String {
    let text =
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(char::is_control, " ");
    format!("<{name}>{text}</{name}>")
}

/// The result element.
pub(crate) fn answer(leader: &Leader, key: &Principal, form: &[u8]) -> Result<String, ApiError> {
    let action = form.split(|&byte| byte == b'&').find_map(|pair| pair.strip_prefix(b"Action="));
    match String::from_utf8_lossy(action.unwrap_or_default()).as_ref() {
        "GetCallerIdentity" => {
            let account = &leader.arns.account;
            let (arn, id) = match key.created_at {
                None => (leader.arns.root(), account),
                Some(_) => (leader.arns.iam(&format!("user/{}", key.name)), &key.access_key_id),
            };
            let members = [element("Arn", &arn), element("UserId", id), element("Account", account)];
            Ok(format!("<GetCallerIdentityResult>{}</GetCallerIdentityResult>", members.concat()))
        }
        other => Err(ApiError::unsupported(format!(
            "Of STS, Stowline supports only GetCallerIdentity, not {other:?}."
        ))),
    }
}

pub(crate) fn reply(outcome: Result<String, ApiError>, request_id: &str) -> Response {
    let request_id = element("RequestId", request_id);
    let (status, name, inside) = match outcome {
        Ok(result) => (
            StatusCode::OK,
            "GetCallerIdentityResponse",
            format!("{result}<ResponseMetadata>{request_id}</ResponseMetadata>"),
        ),
        Err(ApiError { status, body }) => {
            let side = if status.is_server_error() { "Receiver" } else { "Sender" };
            let members =
                [element("Type", side), element("Code", &body.kind), element("Message", &body.message)];
            (status, "ErrorResponse", format!("<Error>{}</Error>{request_id}", members.concat()))
        }
    };
    (status, [(CONTENT_TYPE, "text/xml")], format!("<{name} xmlns=\"{NAMESPACE}\">{inside}</{name}>"))
        .into_response()
}
