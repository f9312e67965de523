//! The planner on a made-up cloud whose rules the tests enforce.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::retention::Policy;
use super::*;
use crate::model::field::Change;
use crate::model::field::Field;
use crate::model::network::{Address, Scheme};
use crate::model::ownership::Ownership;
use crate::model::ownership::{DeletionPolicy, Retention};
use crate::model::resource::{Link, Traffic};

/// address ◀── rule ──▶ backend ──▶ check. A rule's name is its claim.
#[derive(Clone, Debug, PartialEq)]
struct Thing {
    name: String,
    id: Option<u32>,
    /// The linked things' names and IDs.
    holds: Vec<(String, Option<u32>)>,
    mutable: u8,
    while_unused: u8,
    immutable: u8,
}

fn thing(name: &str, holds: &[&str]) -> Thing {
    let holds = holds.iter().map(|name| (name.to_string(), None)).collect();
    Thing {
        name: name.to_owned(),
        id: None,
        holds,
        mutable: 0,
        while_unused: 0,
        immutable: 0,
    }
}

impl Resource for Thing {
    fn key(&self) -> Key {
        Key::new(&self.name)
    }

    fn label(&self) -> String {
        self.name.clone()
    }

    fn fields(&self) -> Vec<Field> {
        let ids: Option<Vec<_>> = self.holds.iter().map(|(_, id)| *id).collect();
        let relinking = if self.name.starts_with("rule") {
            Change::Replace
        } else {
            Change::InPlace
        };
        vec![
            Field::output("links", ids.map(crate::text::listed), relinking),
            Field::new("mutable", self.mutable, Change::InPlace),
            Field::new("protocol", self.while_unused, Change::WhileUnused),
            Field::new("immutable", self.immutable, Change::Replace),
        ]
    }

    fn traffic(&self) -> Traffic {
        let address = self.id.map(|id| Address::Hostname(id.to_string()));
        match &self.name[..4] {
            "addr" => Traffic::Reserves {
                address,
                scheme: Scheme::External,
            },
            "rule" => Traffic::Listens(Vec::new()),
            _ => Traffic::Supports,
        }
    }

    fn links(&self) -> Vec<Link> {
        self.holds
            .iter()
            .map(|(name, _)| Link::holds(Key::new(name)))
            .collect()
    }

    fn bind(&mut self, linked: &Self) {
        self.holds
            .iter_mut()
            .filter(|(name, _)| *name == linked.name)
            .for_each(|link| link.1 = linked.id);
    }

    fn claims(&self) -> Vec<String> {
        Vec::from_iter((self.name != "check").then(|| self.name.clone()))
    }
}

#[derive(Default)]
struct World {
    things: Vec<Observed<Thing>>,
    last_id: u32,
}

impl World {
    fn settled(desired: &[Thing]) -> Self {
        let mut world = Self::default();
        world.converge(desired, 0);
        world
    }

    fn plan(&self, desired: &[Thing]) -> Plan<Thing> {
        Plan::new(
            self.things.clone(),
            desired.iter().cloned().map(Desired::owned).collect(),
            Unlisted::Delete,
        )
    }

    /// Applies the plan in an order that `seed` picks among the allowed ones, and returns that
    /// order.
    fn converge(&mut self, desired: &[Thing], seed: u64) -> Vec<String> {
        let plan = self.plan(desired);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut standing: BTreeMap<_, _> = plan
            .standing
            .iter()
            .map(|(key, observed)| (key.clone(), observed.resource.clone()))
            .collect();
        let mut queue = StepQueue::new(&plan.steps);
        let mut free = Vec::new();
        let mut order = Vec::new();
        while order.len() < plan.steps.len() {
            free.extend(queue.take_ready());
            assert!(!free.is_empty(), "the steps wait in a circle");
            let step = free.swap_remove(random.usize(..free.len()));
            self.perform(&plan, step, &mut standing);
            queue.finish(step);
            order.push(plan.headline(step));
        }
        assert_eq!(self.plan(desired).to_string(), "", "the next plan is empty");
        order
    }

    fn perform(
        &mut self,
        plan: &Plan<Thing>,
        step: StepIndex,
        standing: &mut BTreeMap<Key, Thing>,
    ) {
        let (old, desired) = match &plan.steps[step].action {
            Action::Create { desired, .. } => (None, Some(desired)),
            Action::Update {
                existing, desired, ..
            } => (Some(&plan.existing[*existing].resource), Some(desired)),
            Action::Delete { existing, .. } => (Some(&plan.existing[*existing].resource), None),
        };
        if let Some(old) = old {
            let is_held = self
                .things
                .iter()
                .any(|observed| observed.resource.holds.iter().any(|(_, id)| *id == old.id));
            let may_be_held =
                desired.is_some_and(|new| new.resource.while_unused == old.while_unused);
            assert!(may_be_held || !is_held, "{} is in use", old.name);
            self.things.retain(|found| found.resource.id != old.id);
        }
        let Some(Desired {
            resource,
            ownership,
        }) = desired
        else {
            return;
        };
        let mut new = resource.clone();
        standing.values().for_each(|linked| new.bind(linked));
        self.last_id += 1;
        new.id = old.map_or(Some(self.last_id), |old| old.id);
        let exists = |id| self.things.iter().any(|found| found.resource.id == id);
        assert!(
            new.holds.iter().all(|(_, id)| exists(*id)),
            "{} lacks what it links to",
            new.name
        );
        let is_twin = |found: &Observed<Thing>| {
            !new.claims().is_empty() && found.resource.claims() == new.claims()
        };
        assert!(!self.things.iter().any(is_twin), "{} is taken", new.name);
        standing.insert(new.key(), new.clone());
        self.things.push(Observed::new(new, *ownership));
    }
}

fn graph(rules: &[&str]) -> Vec<Thing> {
    let rules = rules
        .iter()
        .map(|name| thing(name, &["address", "backend"]));
    rules
        .chain([
            thing("backend", &["check"]),
            thing("address", &[]),
            thing("check", &[]),
        ])
        .collect()
}

fn edited(mut things: Vec<Thing>, name: &str, edit: fn(&mut Thing)) -> Vec<Thing> {
    things
        .iter_mut()
        .filter(|thing| thing.name.starts_with(name))
        .for_each(edit);
    things
}

#[test]
fn a_plan_says_what_changes_and_what_it_costs() {
    let desired = edited(graph(&["rule a"]), "address", |thing| thing.immutable = 1);
    let world = World::settled(&graph(&["rule a", "rule b"]));
    let plan = world
        .plan(&edited(desired, "check", |thing| thing.mutable = 7))
        .to_string();
    let links = world
        .things
        .iter()
        .find(|observed| observed.resource.name == "rule a")
        .unwrap()
        .resource
        .fields()
        .remove(0)
        .value
        .text()
        .unwrap();
    let expected = format!(
        "delete rule b [interrupts traffic]\n\
         replace address (immutable: \"0\" → \"1\", forces it) [gives up the address]\n\
         update check (mutable: \"0\" → \"7\")\n\
         replace rule a (links: {links:?} → known after apply, forces it) [interrupts traffic]\n"
    );
    assert_eq!(plan, expected);
}

#[test]
fn an_added_listener_ends_no_cut_and_a_replaced_one_does() {
    let world = World::settled(&graph(&["rule a"]));
    let added = world.plan(&graph(&["rule a", "rule b"]));
    assert_eq!(added.steps.len(), 1);
    assert!(!added.ends_a_cut(0));

    let replace = |thing: &mut Thing| thing.immutable = 1;
    let replaced = world.plan(&edited(graph(&["rule a"]), "rule", replace));
    assert_eq!(replaced.steps.len(), 2);
    assert!(replaced.ends_a_cut(0) && replaced.ends_a_cut(1));
}

#[test]
fn replacements_take_turns() {
    let rules = graph(&["rule a", "rule b"]);
    for seed in 0..8 {
        let order = World::settled(&rules).converge(
            &edited(rules.clone(), "rule", |thing| thing.immutable = 1),
            seed,
        );
        assert!(
            order[0].starts_with("delete") && order[1] == order[0].replace("delete", "replace"),
            "{order:?}"
        );
    }
}

#[test]
fn a_port_is_restored_before_the_next_is_cut_also_when_its_backend_is_replaced() {
    let ports = |immutable| {
        let things = vec![
            thing("rule a", &["backend a"]),
            thing("rule b", &["backend b"]),
            thing("backend a", &[]),
            thing("backend b", &[]),
        ];
        let set = |thing| Thing { immutable, ..thing };
        things.into_iter().map(set).collect::<Vec<_>>()
    };
    for seed in 0..8 {
        let order = World::settled(&ports(0)).converge(&ports(1), seed);
        let port_a = [
            "delete rule a",
            "delete backend a",
            "replace backend a",
            "replace rule a",
        ];
        assert_eq!(order[..4], port_a);
    }
}

#[test]
fn a_stop_waits_only_for_the_interruptions_that_have_begun() {
    let rules = graph(&["rule a", "rule b"]);
    let world = World::settled(&rules);
    let each_rule = world.plan(&edited(rules.clone(), "rule", |rule| rule.immutable = 1));
    assert_eq!(
        [0, 1, 2].map(|begun| each_rule.first_safe_stop(begun)),
        [0, 1, 2]
    );

    // The rule goes with the old address, and comes back only after its backend has been replaced
    // too.
    let mut both = edited(rules, "address", |address| address.immutable = 1);
    both = edited(both, "backend", |backend| backend.immutable = 1);
    assert_eq!(world.plan(&both).first_safe_stop(1), 2);
}

#[test]
fn without_a_clash_the_new_one_is_made_first() {
    let order = World::settled(&graph(&[]))
        .converge(&edited(graph(&[]), "check", |thing| thing.immutable = 1), 0);
    assert_eq!(order, ["replace check", "update backend", "delete check"]);
}

#[test]
fn an_update_can_force_its_holders_out() {
    let rules = graph(&["rule a"]);
    let order = World::settled(&rules)
        .converge(&edited(rules, "backend", |thing| thing.while_unused = 1), 0);
    assert_eq!(order, ["delete rule a", "update backend", "replace rule a"]);
}

#[test]
fn only_what_is_its_own_alone_is_deleted() {
    let found = |name, ownership, used_by_others| Observed {
        used_by_others,
        ..Observed::new(thing(name, &[]), ownership)
    };
    let existing = vec![
        found("borrowed", Ownership::Borrowed, false),
        found("shared, in use", Ownership::Shared, true),
        found("shared, unused", Ownership::Shared, false),
        found("pinned", Ownership::Owned(Retention::Pinned), false),
    ];
    assert_eq!(
        Plan::new(existing, Vec::new(), Unlisted::Delete).to_string(),
        "delete shared, unused\n"
    );
}

#[test]
fn retention_is_cleared_only_by_an_explicit_delete() {
    use DeletionPolicy::{Delete, Retain};
    for (marked, explicit, default, stays) in [
        (Retention::None, None, Delete, false),
        (Retention::None, None, Retain, true),
        (Retention::None, Some(Retain), Delete, true),
        (Retention::Policy, None, Delete, true),
        (Retention::Policy, Some(Delete), Retain, false),
        (Retention::Pinned, Some(Delete), Delete, true),
    ] {
        let existing = ["address", "check"].map(|name| {
            Observed::new(
                thing(name, &[]),
                Ownership::Owned(if name == "address" {
                    marked
                } else {
                    Retention::None
                }),
            )
        });
        let mut desired = Vec::new();
        Policy { explicit, default }.apply(&existing, &mut desired);
        let kept: Vec<_> = desired
            .iter()
            .map(|observed| observed.resource.name.as_str())
            .collect();
        assert_eq!(
            kept,
            Vec::from_iter(stays.then_some("address")),
            "{marked:?} {explicit:?} {default:?}"
        );
    }
}

fn any_graph() -> impl Strategy<Value = Vec<Thing>> {
    let rules = prop::sample::subsequence(vec!["rule a", "rule b", "rule c"], 0..=3);
    let values = prop::collection::vec(
        (0..2u8, prop::bool::weighted(0.2), prop::bool::weighted(0.2)),
        6,
    );
    let vary = |(mut thing, (mutable, while_unused, immutable)): (Thing, (u8, bool, bool))| {
        (thing.mutable, thing.while_unused, thing.immutable) =
            (mutable, while_unused.into(), immutable.into());
        thing
    };
    let some = (rules, values)
        .prop_map(move |(rules, values)| graph(&rules).into_iter().zip(values).map(vary).collect());
    prop_oneof![9 => some, 1 => Just(Vec::new())]
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_graph_becomes_any_other_in_any_allowed_order(
        graphs in prop::collection::vec(any_graph(), 4),
        seed: u64,
    ) {
        let mut world = World::default();
        for desired in &graphs {
            world.converge(desired, seed);
            prop_assert_eq!(world.things.len(), desired.len());
        }
    }
}
