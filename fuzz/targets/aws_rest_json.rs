//! A request in REST-JSON is refused with a readable error, or its members can be sent back as a reply.

#![no_main]

#[path = "../../crates/core/wire/tests/protocol/any_request.rs"]
mod any_request;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    any_request::check(stowline_wire::protocol::Protocol::RestJson, input);
});
