//! The engine's promises, shown on a reconciler that keeps a set of numbers, under a paused clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;
use crate::events::Recorder;

/// Adding this number, or a greater one, interrupts traffic.
const DISRUPTIVE: u8 = 200;
const SLOW_TO_SHOW: u8 = 100;

#[derive(Clone, Debug, PartialEq)]
struct Add(u8);

impl fmt::Display for Add {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "add {}", self.0)
    }
}

impl Step for Add {
    /// 21 builds on 11, and 11 on 1.
    fn waits_for(&self, refused: &Self) -> bool {
        self.0 == refused.0 + 10
    }

    fn effect(&self) -> Effect {
        if self.0 >= DISRUPTIVE { Effect::InterruptsTraffic } else { Effect::Change }
    }

    fn shows_within(&self) -> Duration {
        Duration::from_secs(if self.0 == SLOW_TO_SHOW { 30 } else { 0 })
    }
}

#[derive(Default)]
struct World {
    present: BTreeSet<u8>,
    /// What the cloud answers when 1 is added; `Some(Ok)` accepts it and does nothing.
    answer_to_one: Option<Result<(), Problem>>,
    also_wanted: Vec<u8>,
    /// The answers to other numbers.
    answers: BTreeMap<u8, Result<(), Problem>>,
    write_time: Duration,
    is_unreadable: bool,
    blocked: Option<Problem>,
    panics: bool,
    confirm: bool,
    fresh_reads: usize,
    keys_seen: BTreeSet<&'static str>,
    writes: Vec<u8>,
    last_problem: Option<Problem>,
}

struct Numbers(Arc<Mutex<World>>);

impl Reconciler for Numbers {
    type Key = &'static str;
    type Actual = BTreeSet<u8>;
    type Step = Add;
    type Report = ();

    fn keys(&self) -> Vec<&'static str> {
        vec!["set"]
    }

    async fn refresh(&self) -> Result<(), Problem> {
        if self.0.lock().is_unreadable { Err(down()) } else { Ok(()) }
    }

    async fn observe(&self, key: &&'static str, read: Read) -> Result<BTreeSet<u8>, Problem> {
        let mut world = self.0.lock();
        world.keys_seen.insert(key);
        world.fresh_reads += usize::from(read == Read::Fresh);
        if world.is_unreadable { Err(down()) } else { Ok(world.present.clone()) }
    }

    fn plan(&self, present: &BTreeSet<u8>, _: Cause) -> Result<Plan<Add>, Problem> {
        let world = self.0.lock();
        assert!(!world.panics, "planted");
        let steps = [1, 2]
            .into_iter()
            .chain(world.also_wanted.clone())
            .filter(|number| !present.contains(number))
            .map(Add)
            .collect();
        Ok(Plan { confirm: world.confirm, blocked: world.blocked.clone(), ..Plan::of(steps) })
    }

    async fn apply(&self, _: &mut BTreeSet<u8>, Add(number): &Add) -> Result<(), Problem> {
        let write_time = self.0.lock().write_time;
        if !write_time.is_zero() {
            sleep(write_time).await;
        }
        let mut world = self.0.lock();
        world.writes.push(*number);
        let answer = if *number == 1 { world.answer_to_one.as_ref() } else { world.answers.get(number) };
        answer.cloned().unwrap_or_else(|| {
            world.present.insert(*number);
            Ok(())
        })
    }

    async fn publish(&self, _: &&'static str, outcome: &Outcome<Add, ()>) -> Result<(), Problem> {
        self.0.lock().last_problem.clone_from(&outcome.problem);
        Ok(())
    }
}

fn start(world: World) -> (Arc<Mutex<World>>, Trigger<&'static str>) {
    let (world, trigger) = (Arc::new(Mutex::new(world)), Trigger::default());
    let driver = Driver {
        name: "test",
        queue: "test",
        component: "test",
        plan_component: "test",
        reconciler: Numbers(world.clone()),
        trigger: trigger.clone(),
        schedule: Schedule { concurrency: 1, resync: Some(Duration::from_secs(60)) },
        recorder: Recorder::detached(),
        fence: Standalone::new().fence(),
    };
    tokio::spawn(Arc::new(driver).run());
    (world, trigger)
}

async fn minutes(count: u64) {
    sleep(Duration::from_secs(60 * count) + Duration::from_millis(10)).await;
}

async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

fn down() -> Problem {
    Problem::retry("Down", "down")
}

fn refused() -> Problem {
    Problem::fix("Refused", "no")
}

fn writes_of(world: &Mutex<World>, number: u8) -> usize {
    world.lock().writes.iter().filter(|written| **written == number).count()
}

fn last_reason(world: &Mutex<World>) -> Option<&'static str> {
    world.lock().last_problem.as_ref().map(|problem| problem.notice().reason.as_str())
}

#[tokio::test(start_paused = true)]
async fn a_refused_step_backs_off_to_an_hour_while_the_rest_is_repaired() {
    let refusal = Some(Err(Problem::fix("Refused", "no")));
    let (world, trigger) = start(World { answer_to_one: refusal, confirm: true, ..Default::default() });
    minutes(180).await;
    assert_eq!(last_reason(&world), Some("Refused"));
    world.lock().writes.clear();
    world.lock().fresh_reads = 0;
    minutes(600).await;
    assert!((10..=13).contains(&writes_of(&world, 1)), "{}", writes_of(&world, 1));
    let fresh_reads = world.lock().fresh_reads;
    assert_eq!(fresh_reads, writes_of(&world, 1), "a step in backoff needs no confirmation");

    world.lock().present.clear();
    minutes(1).await;
    assert!(world.lock().present.contains(&2));

    world.lock().answer_to_one = None;
    trigger.wake("set", Cause::Edit);
    minutes(0).await;
    assert_eq!(world.lock().present.len(), 2);
    assert_eq!(last_reason(&world), None);
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_keeps_coming_back_backs_off_to_an_hour() {
    let (world, _) = start(World::default());
    let fight = async |count| {
        world.lock().writes.clear();
        for _ in 0..count {
            world.lock().present.remove(&2);
            minutes(1).await;
        }
        writes_of(&world, 2)
    };
    minutes(0).await;
    assert_eq!(fight(3).await, 3);
    fight(180).await;
    let repairs = fight(600).await;
    assert!((9..=13).contains(&repairs), "{repairs}");
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_meets_a_busy_cloud_is_still_a_repair() {
    let (world, _) = start(World::default());
    let busy = Problem::wait("busy");
    let mut repairs = 0;
    minutes(0).await;
    for _ in 0..60 {
        repairs += usize::from(world.lock().present.remove(&1));
        world.lock().answer_to_one = Some(Err(busy.clone()));
        minutes(1).await;
        world.lock().answer_to_one = None;
        minutes(1).await;
    }
    assert!((4..=15).contains(&repairs), "{repairs} repairs in two hours");
}

#[tokio::test(start_paused = true)]
async fn resyncs_do_not_cut_a_retry_short_but_an_edit_does() {
    let (world, trigger) =
        start(World { answer_to_one: Some(Err(Problem::retry("Down", "down"))), ..Default::default() });
    minutes(30).await;
    world.lock().writes.clear();
    minutes(50).await;
    let retries = writes_of(&world, 1);
    assert!((9..=13).contains(&retries), "{retries}");
    assert!(world.lock().present.contains(&2), "a step that keeps failing holds up no other");
    trigger.wake("set", Cause::Edit);
    minutes(0).await;
    assert_eq!(writes_of(&world, 1), retries + 1);
}

#[tokio::test(start_paused = true)]
async fn the_same_step_twice_is_an_error() {
    let (world, _) = start(World { answer_to_one: Some(Ok(())), ..Default::default() });
    minutes(0).await;
    assert_eq!((writes_of(&world, 1), last_reason(&world)), (1, Some("NotConverging")));
}

#[tokio::test(start_paused = true)]
async fn a_step_that_stays_stale_is_retried_with_backoff() {
    let stale = Problem::Stale(Notice::new("Conflict".into(), "again"));
    let (world, _) = start(World { answer_to_one: Some(Err(stale)), ..Default::default() });
    minutes(0).await;
    assert_eq!(writes_of(&world, 1), 3);
    assert_eq!(world.lock().last_problem, Some(Problem::retry("Conflict", "cannot add 1: again")));
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_reported_and_the_controller_goes_on() {
    let (world, _) = start(World { panics: true, ..Default::default() });
    minutes(0).await;
    assert_eq!(last_reason(&world), Some("InternalError"));
    world.lock().panics = false;
    minutes(1).await;
    assert_eq!(world.lock().present.len(), 2);
    assert_eq!(last_reason(&world), None);
}

#[tokio::test(start_paused = true)]
async fn a_standalone_run_ends_when_done_refused_or_out_of_retries() {
    let cases = [
        (None, true, 1),
        (Some(Problem::fix("No", "no")), false, 1),
        (Some(Problem::retry("Down", "no")), false, 5),
    ];
    for (answer, done, attempts) in cases {
        let world = Arc::new(Mutex::new(World { answer_to_one: answer.map(Err), ..Default::default() }));
        let result = Standalone::new().run_to_completion(&Numbers(world.clone()), &"set").await;
        assert_eq!((result.is_ok(), writes_of(&world, 1)), (done, attempts));
    }
}

#[tokio::test(start_paused = true)]
async fn what_waits_for_a_step_that_was_left_out_is_left_out_too() {
    let refusal = Some(Err(Problem::fix("Refused", "no")));
    let (world, _) = start(World { answer_to_one: refusal, also_wanted: vec![11, 21], ..Default::default() });
    minutes(0).await;
    assert_eq!(world.lock().writes, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_keys_that_are_due_at_once_all_get_their_pass() {
    let (world, trigger) = start(World::default());
    (0..2000).for_each(|number| trigger.wake(number.to_string().leak(), Cause::Edit));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(world.lock().keys_seen.len(), 2001);
}

#[tokio::test]
async fn no_step_is_applied_behind_a_closed_fence() {
    let (world, standalone) = (Arc::new(Mutex::new(World::default())), Standalone::new());
    standalone.fence().close();
    tokio::time::pause();
    let problem = standalone.run_to_completion(&Numbers(world.clone()), &"set").await.unwrap_err();
    assert_eq!((problem.notice().reason.as_str(), writes_of(&world, 1)), ("NotLeader", 0));
}

#[tokio::test(start_paused = true)]
async fn an_outdated_plan_takes_no_further_disruptive_step_and_few_harmless_ones() {
    for (first, most) in [(DISRUPTIVE, 1), (30, 3)] {
        let (present, also_wanted) = ([1, 2].into(), (first..first + 10).collect());
        let write_time = Duration::from_secs(2);
        let (world, trigger) = start(World { present, also_wanted, write_time, ..Default::default() });
        seconds(1).await;
        world.lock().also_wanted.clear();
        trigger.wake("set", Cause::Related);
        minutes(1).await;
        assert_eq!(world.lock().writes.len(), most);
    }
}

#[tokio::test(start_paused = true)]
async fn a_confirmed_plan_gets_through_a_cluster_that_never_stops_changing_on_one_fresh_read() {
    let (also_wanted, write_time) = ((DISRUPTIVE..DISRUPTIVE + 10).collect(), Duration::from_secs(2));
    let (world, trigger) = start(World { also_wanted, write_time, confirm: true, ..Default::default() });
    for _ in 0..25 {
        trigger.wake("set", Cause::Related);
        seconds(1).await;
    }
    let world = world.lock();
    assert_eq!((world.present.len(), world.fresh_reads), (12, 1));
}

#[tokio::test(start_paused = true)]
async fn steps_that_keep_failing_take_nobodys_turn_and_an_outage_costs_few_requests() {
    let also_wanted = Vec::from_iter((30..40).chain(50..60));
    let answers = also_wanted.iter().map(|number| (*number, Err(down()))).collect();
    let (world, _) = start(World { also_wanted, answers, ..Default::default() });
    minutes(60).await;
    let writes = world.lock().writes.len();
    assert!(writes <= 2 + 3 * 24, "{writes} writes in an hour");

    world.lock().answers.retain(|number, _| *number < 33);
    minutes(12).await;
    assert_eq!(world.lock().present.len(), 2 + 17);
}

#[tokio::test(start_paused = true)]
async fn edits_in_a_loop_repeat_a_refusal_at_a_bounded_rate_even_if_each_changes_the_step() {
    for distinct_steps in [1, 7] {
        let answers = (30..40).map(|number| (number, Err(refused()))).collect();
        let (world, trigger) = start(World { present: [1, 2].into(), answers, ..Default::default() });
        for edit in (0..distinct_steps).cycle().take(1200) {
            world.lock().also_wanted = vec![30 + edit];
            trigger.wake("set", Cause::Edit);
            sleep(Duration::from_millis(100)).await;
        }
        let writes = world.lock().writes.len();
        assert!((12..=30).contains(&writes), "{writes} writes in two minutes");

        world.lock().also_wanted = vec![50];
        trigger.wake("set", Cause::Edit);
        seconds(11).await;
        assert!(world.lock().present.contains(&50));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_repeated_after_a_removal_and_not_for_other_changes() {
    let (world, trigger) = start(World { answer_to_one: Some(Err(refused())), ..Default::default() });
    for (number, refusals) in [(30, 1), (31, 1), (DISRUPTIVE, 2)] {
        world.lock().also_wanted.push(number);
        trigger.wake("set", Cause::Related);
        seconds(1).await;
        assert!(world.lock().present.contains(&number));
        assert_eq!(writes_of(&world, 1), refusals);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_resync_after_an_outage_ends_its_backoffs() {
    let (world, _) = start(World { is_unreadable: true, ..Default::default() });
    for _ in 0..5 {
        minutes(30).await;
        world.lock().is_unreadable = false;
        minutes(1).await;
        assert_eq!(world.lock().present.len(), 2);
        let mut world = world.lock();
        (world.present, world.is_unreadable) = (BTreeSet::new(), true);
    }
}

#[tokio::test(start_paused = true)]
async fn repairs_are_confirmed_and_back_off_while_something_else_stays_blocked() {
    let (world, _) = start(World { blocked: Some(refused()), ..Default::default() });
    for _ in 0..60 {
        minutes(1).await;
        world.lock().present.remove(&2);
    }
    let repairs = writes_of(&world, 2) - 1;
    assert!((6..=9).contains(&repairs), "{repairs} repairs in an hour");
    assert_eq!(world.lock().fresh_reads, repairs);
}

#[tokio::test(start_paused = true)]
async fn the_steps_that_a_block_held_back_are_no_repairs() {
    let (world, _) = start(World { blocked: Some(refused()), ..Default::default() });
    minutes(10).await;
    {
        let mut world = world.lock();
        (world.blocked, world.also_wanted) = (None, vec![30]);
    }
    minutes(1).await;
    let world = world.lock();
    assert_eq!((world.present.len(), world.fresh_reads), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_step_that_is_slow_to_show_is_sent_once_and_waited_for() {
    for (shows_after, reason) in [(20, None), (39, Some("NotConverging"))] {
        let answers = [(SLOW_TO_SHOW, Ok(()))].into();
        let (world, trigger) =
            start(World { also_wanted: vec![SLOW_TO_SHOW], answers, ..Default::default() });
        seconds(10).await;
        if reason.is_none() {
            trigger.wake("set", Cause::Related);
        }
        seconds(shows_after - 10).await;
        assert_eq!((writes_of(&world, SLOW_TO_SHOW), last_reason(&world)), (1, reason));
        world.lock().present.insert(SLOW_TO_SHOW);
        minutes(1).await;
        assert_eq!(last_reason(&world), None);
    }
}
