//! Worked examples of ranking, and of rules that change within a batch.

use stowline_model::attribute::AVAILABILITY_ZONE;
use stowline_model::rules::{Rules, Strategy};
use stowline_placement::{Fleet, reason};

use crate::{GROUP, fleet, id, linux, member_of, memory, node, place, request};

fn zoned() -> Fleet {
    fleet(["a", "a", "b", "b"].map(|zone| node("LINUX", &[(AVAILABILITY_ZONE, zone)])))
}

fn chosen(fleet: &mut Fleet, strategies: &[Strategy], mebibytes: u32, count: u32) -> Vec<u64> {
    place(
        fleet,
        &request(memory(mebibytes), &Rules { strategies: strategies.to_vec(), ..Rules::default() }),
        count,
    )
    .0
}

#[test]
fn the_default_spreads_over_zones_and_then_instances() {
    assert_eq!(chosen(&mut zoned(), &[], 1, 5), [0, 2, 1, 3, 0]);
}

#[test]
fn spread_counts_the_groups_tasks_on_instances_that_are_out_of_service() {
    let mut fleet = zoned();
    [GROUP, GROUP, "other"].into_iter().for_each(|group| fleet.reserve(id(0), &memory(1), group));
    fleet.set_draining(id(0), true);
    assert_eq!(chosen(&mut fleet, &[], 1, 3), [2, 3, 1]);
}

#[test]
fn instances_without_a_value_form_one_bucket() {
    let mut fleet = fleet([linux(), node("LINUX", &[("rack", "")]), node("LINUX", &[("rack", "1")])]);
    assert_eq!(
        chosen(&mut fleet, &[Strategy::SpreadAttribute("rack".into()), Strategy::SpreadInstances], 1, 4),
        [0, 2, 1, 2]
    );
}

#[test]
fn binpack_breaks_the_ties_of_spread() {
    let mut fleet = zoned();
    fleet.reserve(id(1), &memory(2048), "other");
    let strategies = [Strategy::SpreadAttribute(AVAILABILITY_ZONE.into()), Strategy::BinpackMemory];
    assert_eq!(chosen(&mut fleet, &strategies, 1024, 6), [1, 2, 1, 2, 2, 0]);
}

#[test]
fn random_is_uniform_and_independent_within_a_batch() {
    let picks = chosen(&mut zoned(), &[Strategy::Random], 0, 8000);
    let mut pairs = [0; 16];
    picks.chunks(2).for_each(|pair| pairs[(pair[0] * 4 + pair[1]) as usize] += 1);
    assert!(pairs.iter().all(|count| (190..310).contains(count)), "{pairs:?}");
    assert_eq!(picks, chosen(&mut zoned(), &[Strategy::Random], 0, 8000), "one seed gives one result");
}

#[test]
fn earlier_tasks_of_a_batch_count_for_its_constraints() {
    let packed = |rules| request(memory(1), &Rules { strategies: vec![Strategy::BinpackMemory], ..rules });
    for (rules, expected, reason) in [
        (Rules { distinct_instance: true, ..Rules::default() }, &[0, 1][..], reason::DISTINCT_INSTANCE),
        (member_of(&["not(task:group == family:web)"]), &[0, 1], reason::MEMBER_OF),
        (member_of(&["runningTasksCount < 2"]), &[0, 0, 1, 1], reason::MEMBER_OF),
    ] {
        assert_eq!(
            place(&mut fleet([linux(), linux()]), &packed(rules), 9),
            (expected.to_vec(), vec![reason; 2])
        );
    }
}

#[test]
fn not_equals_leaves_out_instances_without_the_attribute() {
    let fleet = fleet([node("LINUX", &[("phase", "old")]), node("LINUX", &[("phase", "new")]), linux()]);
    let matching = |source| fleet.matching(&stowline_query::Expression::parse(source).unwrap());
    assert_eq!(matching("attribute:phase != old"), [id(1)]);
    assert_eq!(matching("attribute:phase !exists or attribute:phase != old"), [id(1), id(2)]);
}
