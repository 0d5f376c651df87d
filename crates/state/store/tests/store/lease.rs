//! The lease, and the fence that it puts around writes.

use std::thread;
use std::time::Duration;

use stowline_model::time::Timestamp;
use stowline_store::{Claim, Error, Postgres};
use stowline_testkit::postgres::url;
use stowline_testkit::{wait_for, wait_for_some};

use crate::relay::Relay;
use crate::{LONG, Server, connect, counters, lead, set_counter};

#[test]
fn a_lease_is_held_until_it_is_released_or_runs_out() {
    let Some(server) = Server::start() else { return };
    let (one, other) = (connect(&server.url()), connect(&server.url()));
    let odd = "it's \\ \0 é";
    assert_eq!(one.claim(odd, LONG).unwrap(), Claim::Won { epoch: 1 });
    let Claim::Held(lease) = other.claim("other", LONG).unwrap() else { panic!("both lead") };
    assert_eq!((lease.holder.as_str(), lease.epoch), (odd, 1));
    assert!(lease.remaining > LONG / 2 && lease.remaining <= LONG);

    one.release(1).unwrap();
    assert!(!one.renew(1, LONG).unwrap());
    assert_eq!(other.claim("other", Duration::ZERO).unwrap(), Claim::Won { epoch: 2 });
    assert!(other.renew(2, LONG).unwrap(), "nobody took it while it had run out");
    one.release(1).unwrap();
    assert!(matches!(one.claim("one", LONG).unwrap(), Claim::Held(_)), "an old epoch releases nothing");

    assert!(other.renew(2, Duration::from_millis(100)).unwrap());
    wait_for("the lease to run out", || one.claim("one", LONG).unwrap() == Claim::Won { epoch: 3 });
    assert!(!other.renew(2, LONG).unwrap());
}

#[test]
fn servers_that_start_together_make_one_store_and_one_leader() {
    let Some(server) = Server::start() else { return };
    let start = |name: &str| {
        let postgres = Postgres::connect(&server.url(), Default::default(), &crate::identity(name)).unwrap();
        wait_for_some("an answer", || postgres.claim(name, LONG).ok())
    };
    let claims = thread::scope(|scope| {
        ["a", "b", "c", "d"].map(|name| scope.spawn(move || start(name))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(claims.iter().filter(|claim| **claim == Claim::Won { epoch: 1 }).count(), 1, "{claims:?}");
    assert_eq!(server.sql("SELECT count(*), max(epoch) FROM identity, lease"), "1|1");
}

#[test]
fn every_write_of_an_old_epoch_is_refused() {
    let Some(server) = Server::start() else { return };
    let (_, mut old) = lead(&connect(&server.url()), Duration::ZERO);
    old.commit(&set_counter(1)).unwrap();
    let (_, new) = lead(&connect(&server.url()), LONG);
    for refusal in [
        old.commit(&set_counter(2)).err(),
        old.prune(Timestamp(0), Timestamp(0)).err(),
        old.prune_audit(Timestamp(0)).err(),
        old.log_database().unwrap().write(|_| Ok(())).err(),
        old.load().err(),
    ] {
        assert!(matches!(refusal, Some(Error::Deposed)), "{refusal:?}");
    }
    assert_eq!(new.load().unwrap().records, [counters(1)]);
}

#[test]
fn a_leader_frozen_inside_a_write_renews_beside_it_and_holds_up_no_successor() {
    let Some(server) = Server::start() else { return };
    let relay = Relay::to(server.port());
    let successor = connect(&server.url());
    // The write is held halfway through the fence's own check, and then halfway through sending a row.
    for (round, words) in (1..).zip(["FROM lease WHERE epoch", "\"task\":666"]) {
        let leader = connect(&url(&[relay.port]));
        let (epoch, mut store) = lead(&leader, LONG);
        relay.hold_at(words);
        let frozen = thread::spawn(move || store.commit(&set_counter(666)));
        relay.wait_until_holding();
        assert!(leader.renew(epoch, Duration::ZERO).unwrap());

        let (_, mut store) = lead(&successor, Duration::ZERO);
        store.commit(&set_counter(round)).unwrap();
        relay.let_go();
        assert!(frozen.join().unwrap().is_err());
        assert_eq!(store.load().unwrap().records, [counters(round)]);
    }
}

#[test]
fn an_open_log_write_of_an_old_epoch_cannot_commit() {
    let Some(server) = Server::start() else { return };
    let (_, store) = lead(&connect(&server.url()), Duration::ZERO);
    let written = store.log_database().unwrap().write(|sql| {
        sql.execute("INSERT INTO constants VALUES ('late', '')", &[])?;
        Ok(lead(&connect(&server.url()), LONG))
    });
    assert!(written.is_err());
    assert_eq!(store.constants().get("late").unwrap(), None);
}

#[test]
fn a_commit_left_in_doubt_cannot_land_after_the_next_load() {
    let Some(server) = Server::start() else { return };
    let relay = Relay::to(server.port());
    let (_, mut store) = lead(&connect(&url(&[relay.port])), LONG);
    relay.hold_at("COMMIT");
    assert!(store.commit(&set_counter(666)).unwrap_err().is_transient());
    let open = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'stowline' AND backend_xid IS NOT NULL";
    assert_eq!(server.sql(open), "1");
    assert_eq!(store.load().unwrap().records, []);
    relay.let_go();
    assert_eq!([open, "SELECT count(*) FROM records"].map(|query| server.sql(query)), ["0", "0"]);
}

#[test]
fn no_acknowledged_write_is_missed_by_the_winner_of_a_claim() {
    let Some(server) = Server::start() else { return };
    let postgres = connect(&server.url());
    let (_, mut store) = lead(&postgres, Duration::ZERO);
    for round in 1..=15 {
        let first = round * 1_000_000;
        store.commit(&set_counter(first)).unwrap();
        let writer = thread::spawn(move || (first + 1..).find(|&n| store.commit(&set_counter(n)).is_err()));
        thread::sleep(Duration::from_millis(round * 3));
        let Claim::Won { epoch } = wait_for_some("a claim", || postgres.claim("", Duration::ZERO).ok())
        else {
            panic!("the lease is held")
        };
        store = postgres.store(epoch).unwrap();
        let loaded = store.load().unwrap().records;
        let failed = writer.join().unwrap().unwrap();
        assert!(loaded == [counters(failed - 1)] || loaded == [counters(failed)], "{failed}: {loaded:?}");
        assert_eq!(store.load().unwrap().records, loaded);
    }
}
