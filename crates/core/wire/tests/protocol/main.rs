//! The codecs on what no well-behaved client sends. `interop/aws/test_codecs.py` compares them with botocore.

#![allow(clippy::unwrap_used)]

mod any_request;

use std::time::{Duration, Instant};

use any_request::{TABLE, check, split};
use http::{Response, StatusCode};
use serde_json::{Value, json};
use stowline_wire::APIS;
use stowline_wire::protocol::Protocol::{self, Cbor, Ec2, Json1_0, Query, RestJson, RestXml, S3};
use stowline_wire::protocol::{Codec, ErrorReply, MAX_DEPTH, MAX_VALUES, Table};

const SEEDS: [(Protocol, &[u8]); 6] = [
    (Query, include_bytes!("seeds/aws-query")),
    (Ec2, include_bytes!("seeds/aws-ec2")),
    (Json1_0, include_bytes!("seeds/aws-json")),
    (Cbor, include_bytes!("seeds/aws-cbor")),
    (RestJson, include_bytes!("seeds/aws-rest-json")),
    (S3, include_bytes!("seeds/aws-rest-xml")),
];

fn decode(protocol: Protocol, body: impl AsRef<[u8]>) -> Result<Value, String> {
    let (head, _) = split(b"POST /\n\n").unwrap();
    let decoded = Codec { protocol, table: &TABLE }.decode_request("Echo", &head, body.as_ref());
    decoded.map(|json| serde_json::from_slice(&json).unwrap()).map_err(|error| error.to_string())
}

fn encode(protocol: Protocol, operation: &str, reply: Value) -> Result<Response<Vec<u8>>, String> {
    let encoded =
        Codec { protocol, table: &TABLE }.encode_reply(operation, reply.to_string().as_bytes(), "id");
    encoded.map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(protocol: Protocol, body: impl AsRef<[u8]>, words: &str) {
    let began = Instant::now();
    let problem = decode(protocol, body).unwrap_err();
    assert!(problem.contains(words) && !problem.contains("SECRET"), "{problem}");
    assert!(began.elapsed() < Duration::from_secs(10), "{words}");
}

#[test]
fn every_generated_table_parses() {
    for api in APIS {
        let has_table = !std::ptr::eq(api.table(), Table::empty());
        assert!(
            has_table || api.protocols.iter().all(|protocol| matches!(protocol, Json1_0 | Protocol::Json1_1))
        );
        assert!(api.requests.iter().all(|(name, _)| api.operations().contains(name)), "{}", api.name);
    }
}

#[test]
fn a_mutated_request_is_refused_or_can_be_sent_back() {
    let rounds = std::env::var("STOWLINE_SEEDS").map_or(2000, |seeds| seeds.parse().unwrap());
    for (protocol, seed) in SEEDS {
        assert_eq!(Protocol::of(&split(seed).unwrap().0), Some(protocol));
        assert!(check(protocol, seed), "{protocol:?}");
        let mut accepted = 0;
        for round in 0..rounds {
            let (mut dice, mut input) = (fastrand::Rng::with_seed(round), seed.to_vec());
            for _ in 0..dice.usize(1..4) {
                let (at, from) = (dice.usize(..input.len()), dice.usize(..seed.len()));
                match dice.u8(..3) {
                    0 => input[at] = dice.u8(..),
                    1 => drop(input.drain(at..input.len().min(at + dice.usize(1..20)))),
                    _ => drop(input.splice(at..at, seed[from..].iter().copied().take(dice.usize(1..40)))),
                }
            }
            accepted += u64::from(check(protocol, &input));
        }
        assert!(0 < accepted && accepted < rounds, "{protocol:?} accepted {accepted}");
    }
}

#[test]
fn nesting_is_accepted_up_to_the_limit_and_no_further() {
    let bodies = |levels: usize| {
        let cbor = [b"\xa1\x65Child".repeat(levels - 1), b"\xa1\x64Text\x60".to_vec()].concat();
        let (open, close) = ("<Child>".repeat(levels), "</Child>".repeat(levels));
        let json =
            format!("{}{{\"Text\": \"\"}}{}", "{\"Child\":".repeat(levels - 1), "}".repeat(levels - 1));
        [
            (Query, format!("{}Text=", "Child.".repeat(levels - 1)).into_bytes()),
            (Ec2, format!("{}Text=", "Child.".repeat(levels - 1)).into_bytes()),
            (Cbor, cbor),
            (RestXml, format!("{open}<Text/>{close}").into_bytes()),
            (RestJson, json.into_bytes()),
        ]
    };
    for (protocol, body) in bodies(MAX_DEPTH) {
        assert!(decode(protocol, body).is_ok(), "{protocol:?}");
    }
    for (protocol, body) in bodies(MAX_DEPTH + 1) {
        assert_refused(protocol, body, "nested over 64 levels");
    }
    for (protocol, body) in bodies(100_000) {
        assert!(decode(protocol, body).is_err(), "{protocol:?}");
    }
    assert_refused(Cbor, [b"\xa1\x61?".to_vec(), vec![0x81; 1 << 20]].concat(), "nested over 64 levels");
}

#[test]
fn too_many_values_are_refused() {
    let (words, count) = ("over 100000 values", MAX_VALUES + 1);
    assert_refused(Query, "a&".repeat(count), words);
    assert_refused(Cbor, [b"\xa1\x65Words\x9f".to_vec(), vec![0x60; count], vec![0xff]].concat(), words);
    assert_refused(Cbor, b"\xa1\x65Words\x9b\xff\xff\xff\xff\xff\xff\xff\xff", words);
    assert_refused(RestXml, format!("<a>{}</a>", "<Word/>".repeat(count)), words);
    assert_refused(RestXml, format!("<a>{}</a>", "<b/>".repeat(3 * count)), words);
    assert_refused(RestJson, json!({"Word": vec![""; count]}).to_string(), words);
    let attributes: String = (0..60_000).map(|number| format!(" a{number}='>'")).collect();
    assert_refused(RestXml, format!("<a{attributes}/>"), "over 2000 XML attributes");
}

#[test]
fn a_fault_is_named_with_its_member_and_without_its_value() {
    assert_refused(
        Query,
        "Items.member.99999999999.Text=a",
        "Items must have items that are numbered from .member.1",
    );
    assert_refused(Query, "Items.1.Text=a", "Items must have items that are numbered");
    assert_refused(Ec2, "Item.0.Text=a", "Items must have items that are numbered from .1");
    assert_refused(Ec2, "Word=SECRET", "Words must have items");
    assert_refused(Query, "Child.Count=SECRET", "Child.Count must be a whole number.");
    assert_refused(Query, "Text=a&Text=SECRET", "Text must be given once");
    assert_refused(Query, "Text=SECRET%FF", "not valid UTF-8");
    assert_refused(Query, "Tags.entry.1.key=SECRET", "Tags must have a key and a value");
    assert_refused(Query, "Choice.Left=a&Choice.Right=1", "Choice must have exactly one of its members.");
    assert_refused(Query, "Choice.New=a", "Choice must have exactly one of its members.");
    assert_refused(Query, "At=SECRET", "At must be a timestamp.");
    assert_refused(RestJson, r#"{"At": 1e300}"#, "At must be a timestamp between");
    assert_refused(RestJson, r#"{"Data": "SECRET!"}"#, "Data must be base64.");
    assert_refused(RestJson, "[]", "must be an object");
    assert_refused(
        RestXml,
        "<!DOCTYPE a [<!ENTITY b 'SECRET'>]><a><Text>&b;</Text></a>",
        "must not have a DTD",
    );
    assert_refused(RestXml, "<a><Text>&SECRET;</Text></a>", "not well-formed XML at 1:");
    assert_refused(RestXml, "<a><Items><item/></Items></a>", "Items must have only <member> elements.");
    assert_refused(Cbor, b"\xa1\x64Text\x7b\x7f\xff\xff\xff\xff\xff\xff\xffSECRET", "Text is not the CBOR");
    assert_refused(Cbor, b"\xa0\x00", "bytes after");
}

#[test]
fn forms_that_botocore_does_not_write_are_read() {
    assert_eq!(decode(Query, "Word.10=c&Word.2=b&Word.1=a"), Ok(json!({"Words": ["a", "b", "c"]})));
    let (head, body) = split(SEEDS[3].1).unwrap();
    let decoded = Codec { protocol: Cbor, table: &TABLE }.decode_request("Echo", &head, body).unwrap();
    let decoded: Value = serde_json::from_slice(&decoded).unwrap();
    assert_eq!(
        [&decoded["Text"], &decoded["Ratio"], &decoded["Items"]],
        [&json!("aé"), &json!(1.5), &json!([{}])]
    );
}

#[test]
fn an_unknown_member_keeps_its_name_unless_a_known_one_has_it() {
    let expected = Ok(json!({"Child": {"New": ""}}));
    assert_eq!(decode(Ec2, "Action=Echo&Child.New.1=a&Items.1.Text=a"), expected);
    assert_eq!(decode(Cbor, b"\xa1\x65Child\xa1\x63New\x81\x01"), expected);
    assert_eq!(decode(RestXml, "<a><Child><New>1</New></Child><Words/></a>"), expected);
    assert_eq!(decode(RestJson, r#"{"Child": {"New": [1]}, "Words": 1}"#), expected);
}

#[test]
fn text_cannot_break_out_of_xml_or_a_header() {
    let reply = encode(RestXml, "Echo", json!({"Text": "<a>&\r\n\u{1b}]]>", "Label": "\"\n\t"})).unwrap();
    assert_eq!(decode(RestXml, reply.body()), Ok(json!({"Text": "<a>&\r\n\u{FFFD}]]>", "Label": "\"\n\t"})));
    let problem = encode(RestJson, "Put", json!({"Note": "a\r\nset-cookie: b"})).unwrap_err();
    assert_eq!(problem, "Note does not fit in a header.");
    let names = json!({"Names": ["a,b", "\"c\\", " d", ""]});
    let header =
        encode(RestJson, "Put", names.clone()).unwrap().headers()["x-names"].to_str().unwrap().to_owned();
    let request = format!("PUT /things/1/a\nx-names: {header}\n\n");
    let codec = Codec { protocol: RestJson, table: &TABLE };
    let decoded = codec.decode_request("Put", &split(request.as_bytes()).unwrap().0, b"").unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&decoded).unwrap()["Names"], names["Names"]);
}

#[test]
fn each_xml_protocol_has_its_own_form_of_errors() {
    let members = json!({"Count": 2});
    let error = ErrorReply {
        status: StatusCode::BAD_REQUEST,
        kind: "NoThingException",
        message: "No.",
        members: &members,
    };
    let inside = "<Code>NoThing</Code><Message>No.</Message><Count>2</Count>";
    let wrapped = format!(
        "<ErrorResponse xmlns=\"urn:echo\"><Error><Type>Sender</Type>{inside}</Error><RequestId>id</RequestId></ErrorResponse>"
    );
    for (protocol, expected) in [
        (Query, wrapped.clone()),
        (RestXml, wrapped),
        (
            Ec2,
            format!("<Response><Errors><Error>{inside}</Error></Errors><RequestID>id</RequestID></Response>"),
        ),
        (S3, format!("<Error>{inside}<RequestId>id</RequestId></Error>")),
    ] {
        let response =
            Codec { protocol, table: &TABLE }.encode_error(&split(b"POST /\n\n").unwrap().0, &error, "id");
        assert_eq!(
            (response.status(), str::from_utf8(response.body())),
            (StatusCode::NOT_FOUND, Ok(&*expected))
        );
    }
}

#[test]
fn requests_of_browsers_and_agents_have_no_protocol() {
    for request in [
        "GET /\n\n",
        "GET /metrics\nauthorization: Bearer token\n\n",
        "POST /console/login\ncontent-type: application/x-www-form-urlencoded\n\n",
    ] {
        assert_eq!(Protocol::of(&split(request.as_bytes()).unwrap().0), None, "{request}");
    }
}
