//! The operations of STS. Terraform and deploy tools call GetCallerIdentity when they start.

use stowline_gateway::{Caller, Leader, Reply};
use stowline_wire::sts::{GetCallerIdentityRequest, GetCallerIdentityResponse};

pub(crate) async fn get_caller_identity(
    leader: &Leader,
    caller: &Caller,
    _: GetCallerIdentityRequest,
) -> Reply<GetCallerIdentityRequest> {
    let (account, key) = (&leader.arns.account, &caller.principal);
    // Only the admin key of the data directory has no time of creation.
    let (arn, user_id) = match key.created_at {
        None => (leader.arns.root(), account),
        Some(_) => (leader.arns.iam(&format!("user/{}", key.name)), &key.access_key_id),
    };
    Ok(GetCallerIdentityResponse {
        user_id: Some(user_id.clone()),
        account: Some(account.clone()),
        arn: Some(arn),
    })
}
