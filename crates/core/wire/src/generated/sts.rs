// Written by `cargo xtask codegen`. Do not edit.

api! { "sts" "sts" "" [Query] "sts.json" }

operations! {
    "GetCallerIdentity" GetCallerIdentityRequest => GetCallerIdentityResponse,
}

limits! {
}

structure! { GetCallerIdentityRequest
}

structure! { GetCallerIdentityResponse
    "UserId" user_id: String,
    "Account" account: String,
    "Arn" arn: String,
}
