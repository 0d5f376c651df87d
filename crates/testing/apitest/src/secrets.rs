//! Calls of Parameter Store and Secrets Manager.

use serde_json::{Value, json};

use crate::{Api, merged, pluck, text};

pub const ELSEWHERE: &str = "arn:aws-cn:secretsmanager:cn-north-1:123456789012:secret";
pub const FIRST: &str = "11111111-1111-1111-1111-111111111111";
pub const SECOND: &str = "22222222-2222-2222-2222-222222222222";

pub fn ssm(api: &Api, operation: &str, request: Value) -> Value {
    api.call(&format!("AmazonSSM.{operation}"), request)
}

pub fn manager(api: &Api, operation: &str, request: Value) -> Value {
    api.call(&format!("secretsmanager.{operation}"), request)
}

pub fn put(api: &Api, name: &str, value: &str) -> Value {
    ssm(api, "PutParameter", json!({"Name": name, "Value": value, "Type": "String", "Overwrite": true}))
}

pub fn create(api: &Api, name: &str, value: impl ToString) -> String {
    let request = json!({"Name": name, "SecretString": value.to_string(), "ClientRequestToken": FIRST});
    text(&manager(api, "CreateSecret", request)["ARN"]).to_owned()
}

/// One member of every item of a listing, fetched two at a time.
pub fn paged(api: &Api, target: &str, request: Value, list: &str, member: &str) -> Value {
    let (mut request, mut items) = (merged(request, json!({"MaxResults": 2})), Vec::new());
    loop {
        let mut page = api.call(target, request.clone());
        items.append(pluck(&page[list], member).as_array_mut().unwrap());
        request["NextToken"] = page["NextToken"].take();
        if request["NextToken"].is_null() {
            return items.into();
        }
    }
}
