//! A brute-force check: whenever a contradiction is reported, no instance of a small world meets the
//! constraints that it names.

use fastrand::Rng;
use stowline_model::attribute::{CPU_ARCHITECTURE, OS_FAMILY, OS_TYPE};
use stowline_model::time::Timestamp;
use stowline_query::{Expression, Place, contradiction};

use crate::{Machine, parse};

const ORDER: &[&str] = &["==", "!=", "<", "<=", ">", ">="];
const TEXT: &[&str] = &["==", "==", "!=", "in", "!in", "=~", "!~"];
const GROUP: &[&str] = &["==", "==", "!=", "in", "!in", "=~", "!~", "exists", "!exists"];
const ANY: &[&str] = &["==", "==", "!=", "<", "<=", ">", ">=", "in", "!in", "=~", "!~", "exists", "!exists"];
const PATTERNS: &[&str] = &[".*", "a|b", r"\d+", "[a-z]+", "WINDOWS.*", "t.*"];
const WINDOWS_2019: &str = "WINDOWS_SERVER_2019_FULL";

/// Some subjects with their operators and literals, and the values that an instance may have for them.
/// The values include what no literal names: other spellings, and points between and beyond.
struct Topic {
    subjects: Vec<(&'static str, &'static [&'static str], &'static [&'static str])>,
    values: &'static [&'static str],
    apply: fn(&mut Machine, &str),
}

fn set(machine: &mut Machine, name: &str, value: &str) {
    if value != "missing" {
        machine.attributes.insert(name.to_owned(), (value != "valueless").then(|| value.to_owned()));
    }
}

fn topics() -> Vec<Topic> {
    let topic = |subject, operators, literals, values, apply| Topic {
        subjects: vec![(subject, operators, literals)],
        values,
        apply,
    };
    let mut os = topic(
        "attribute:ecs.os-family",
        ANY,
        &["LINUX", "linux", "windows", WINDOWS_2019, "windows_server_2019_full", "BSD"][..],
        &[
            "LINUX",
            "linux",
            "Linux",
            "windows",
            "WINDOWS",
            WINDOWS_2019,
            "windows_server_2019_full",
            "Windows9",
        ][..],
        (|machine, family| {
            set(machine, OS_FAMILY, family);
            set(machine, OS_TYPE, if family.eq_ignore_ascii_case("linux") { "linux" } else { "windows" });
        }) as fn(&mut Machine, &str),
    );
    os.subjects.push(("attribute:ecs.os-type", ANY, &["linux", "windows", "Linux"]));
    vec![
        os,
        topic(
            "attribute:x",
            ANY,
            &["a", "b", "5", "5.0", "10", "2a", "-1"],
            &[
                "missing",
                "valueless",
                "a",
                "aa",
                "b",
                "t",
                "A",
                "5",
                "5.0",
                "05",
                "5.00",
                "7",
                "10",
                "010",
                "11",
                "30",
                "2a",
                "3a",
                "1a",
                "5-",
                "-1",
                "-2",
                "-",
                "0",
            ],
            |machine, value| set(machine, "x", value),
        ),
        topic(
            "attribute:ecs.cpu-architecture",
            GROUP,
            &["x86_64", "arm64"],
            &["missing", "valueless", "x86_64", "arm64", "i386", "ARM64"],
            |machine, value| set(machine, CPU_ARCHITECTURE, value),
        ),
        topic(
            "task:group",
            GROUP,
            &["a", "b", "1"],
            &["", "a", "b", "1", "t", "a b", "a 1", "b 1", "a t", "2 t", "a b 1 t"],
            |m, groups| {
                m.groups = groups.split_whitespace().map(str::to_owned).collect();
            },
        ),
        topic("agentConnected", TEXT, &["true", "false"], &["true", "false"], |m, value| {
            m.connected = value == "true"
        }),
        topic("ec2InstanceId", TEXT, &["a", "b"], &["a", "b", "t", "1", ""], |m, name| {
            m.name = name.to_owned()
        }),
        topic("runningTasksCount", ORDER, &["-1", "0", "1", "3"], &["0", "1", "2", "3", "4"], |m, count| {
            m.tasks = count.parse().unwrap();
        }),
        topic(
            "agentVersion",
            ORDER,
            &["0", "1.2", "1.2.0", "1.2.1", "1.10"],
            &["dev", "0", "1", "1.2", "1.2.0.1", "1.2.1", "1.9", "1.10", "2"],
            |machine, version| machine.version = version.to_owned(),
        ),
        topic(
            "registeredAt",
            ORDER,
            &["1970-01-01", "1970-01-01T00:00:01"],
            &["-1", "0", "500", "1000", "1001"],
            |m, time| {
                m.registered_at = Timestamp(time.parse().unwrap());
            },
        ),
    ]
}

fn expression(rng: &mut Rng, topics: &[&Topic], depth: u32) -> String {
    let operand = |rng: &mut Rng| expression(rng, topics, depth - 1);
    match rng.u8(if depth == 0 { 4..5 } else { 0..6 }) {
        0 => format!("not({})", operand(rng)),
        1 => format!("({} or {})", operand(rng), operand(rng)),
        2 | 3 => format!("({} and {})", operand(rng), operand(rng)),
        _ => {
            let topic = rng.choice(topics).unwrap();
            let (subject, operators, literals) = *rng.choice(&topic.subjects).unwrap();
            let [operator, first, second, pattern] =
                [operators, literals, literals, PATTERNS].map(|all| *rng.choice(all).unwrap());
            match operator {
                "exists" | "!exists" => format!("{subject} {operator}"),
                "in" | "!in" => format!("{subject} {operator} [{first}, {second}]"),
                "=~" | "!~" => format!("{subject} {operator} {pattern}"),
                _ => format!("{subject} {operator} {first}"),
            }
        }
    }
}

fn world(topics: &[&Topic]) -> Vec<Machine> {
    topics.iter().fold(vec![Machine::default()], |machines, topic| {
        let pairs = machines
            .iter()
            .flat_map(|machine| topic.values.iter().map(move |value| (machine.clone(), value)));
        let apply = |(mut machine, value): (Machine, &&str)| {
            (topic.apply)(&mut machine, value);
            machine
        };
        pairs.map(apply).collect()
    })
}

#[test]
fn no_instance_meets_a_reported_contradiction() {
    let all = topics();
    let (mut reported, mut missed) = (0, 0);
    for seed in 0..5000 {
        let mut rng = Rng::with_seed(seed);
        let picks = rng.usize(1..=2);
        let chosen = rng.choose_multiple(&all, picks);
        let mut platform = |subject: &str, values: [&'static str; 2]| {
            let present = chosen.iter().any(|topic| topic.subjects[0].0.ends_with(subject));
            rng.choice(values).filter(|_| present && rng.bool())
        };
        let family = platform(OS_FAMILY, ["LINUX", WINDOWS_2019]);
        let architecture = platform(CPU_ARCHITECTURE, ["x86_64", "arm64"]);
        let expressions: Vec<_> =
            (0..rng.u8(1..4)).map(|_| parse(&expression(&mut rng, &chosen, 2))).collect();

        let equals =
            |name, value: Option<&str>| value.map(|value| parse(&format!("attribute:{name} == {value}")));
        let (on_family, on_architecture) =
            (equals(OS_FAMILY, family), equals(CPU_ARCHITECTURE, architecture));
        let witness =
            |all: &[Expression]| world(&chosen).into_iter().find(|m| all.iter().all(|e| e.matches(m)));

        if let Some(found) = contradiction(family, architecture, &expressions.iter().collect::<Vec<_>>()) {
            reported += 1;
            let place = |place: &Place| match place {
                Place::OsFamily => on_family.clone().unwrap(),
                Place::CpuArchitecture => on_architecture.clone().unwrap(),
                Place::Expression { index, span } => parse(&expressions[*index].source()[span.clone()]),
            };
            let witness = witness(&found.places.iter().map(place).collect::<Vec<_>>());
            assert!(witness.is_none(), "seed {seed}: {found}, yet {witness:?}");
        } else {
            let all: Vec<_> = expressions.into_iter().chain(on_family).chain(on_architecture).collect();
            missed += usize::from(witness(&all).is_none());
        }
    }
    // Silence would be sound too, so the check must also catch most of what the small world rules out.
    assert!(reported > 1000 && missed * 5 < reported, "{reported} reported, {missed} missed");
}
