use std::sync::Arc;

use serde_json::{Value, json};
use trimtab_core::testing::Fixture;
use trimtab_core::{IpFamily, Mark, Observed, Ownership, Proof, Retention};

use super::*;
use crate::annotations::{PATH_MTU_DISCOVERY, TAGS};
use crate::resolve::TargetAccess;
use crate::resource::{
    GuestRules, HealthCheck, Listener, NlbPort, TargetGroup, TargetType, Transport,
};
use crate::tags::parse_pairs;

fn fixture(annotations: Value) -> Fixture<Aws> {
    let service = json!({
        "metadata": {"namespace": "shop", "name": "web", "annotations": annotations},
        "spec": {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30080}]},
    });
    Fixture::new(serde_json::from_value(service).unwrap())
}

fn range(text: &str) -> Source {
    Source::Range(text.parse().unwrap())
}

fn group(port: Option<NlbPort>) -> AwsResource {
    let group = TargetGroup {
        port,
        backend: None,
        target_type: TargetType::Instance,
        transport: Transport::Tcp,
        family: IpFamily::IPv4,
        check: HealthCheck::default(),
        is_local: false,
        members: Arc::default(),
        is_shared: false,
        has_foreign_targets: false,
        has_healthy_foreign_targets: false,
        is_draining: false,
    };
    AwsResource::new("k8s-shop-web-1", Spec::TargetGroup(group))
}

fn resolved(key: &NlbKey, nlb: ResolvedNlb) -> Resolved {
    let port = NlbPort::new(80, key);
    let listener = Listener::new(port.clone(), Transport::Tcp, None);
    Resolved {
        vpc: "vpc-1".to_owned(),
        nlb,
        access: TargetAccess {
            node_rules: Some(vec![NodeRule::new("sg-nodes")]),
            target_rules: Vec::new(),
        },
        ports: vec![ResolvedPort {
            listener: AwsResource::unnamed(Spec::Listener(listener)),
            groups: vec![group(Some(port))],
            delay: None,
        }],
        retiring: Vec::new(),
        default_tags: Pairs::new(),
        warnings: Vec::new(),
        look_again: None,
    }
}

/// An internal NLB of the Service's own that admits one range.
fn managed(source: &str) -> Resolved {
    let own_group = OwnGroup {
        sources: BTreeSet::from([range(source)]),
        kept: BTreeSet::new(),
    };
    let nlb = ResolvedNlb::Managed {
        name: "web".to_owned(),
        addresses: Addresses::default(),
        security: Security {
            own_group: Some(own_group),
            ..Security::default()
        },
        kept: BTreeSet::new(),
    };
    resolved(&NlbKey::Own(Scheme::Internal), nlb)
}

fn owned(fixture: &Fixture<Aws>, resource: AwsResource) -> Observed<AwsResource> {
    let context = fixture.context();
    let mark = Mark {
        owner: context.owner.clone(),
        retention: Retention::None,
    };
    Observed::new(resource, context.judge(&mark.into(), Proof::None))
}

fn find<'a>(state: &'a DesiredState<AwsResource>, key: &str) -> &'a AwsResource {
    let mut resources = state.resources.iter().map(Desired::resource);
    resources
        .find(|resource| resource.key() == Key::new(key))
        .unwrap()
}

fn rules(state: &DesiredState<AwsResource>) -> Vec<String> {
    let rules = find(state, "security group").client_rules().unwrap();
    rules.iter().map(Rule::to_string).collect()
}

#[test]
fn the_rules_come_before_the_nlb_and_the_listener_last() {
    let plan = fixture(json!({})).plan(&[], managed("0.0.0.0/0")).unwrap();
    let expected = [
        "create backend security group",
        "create security group",
        "create target group 80 of internal NLB",
        "create node rule in sg-nodes",
        "create internal NLB",
        "create listener 80 of internal NLB",
    ];
    assert_eq!(plan, expected);
}

#[test]
fn path_mtu_discovery_is_admitted_from_the_same_ranges() {
    let fixture = fixture(json!({PATH_MTU_DISCOVERY.key: "on"}));
    let state = fixture.desire(&[], managed("10.0.0.0/8")).unwrap();
    assert_eq!(
        rules(&state),
        ["icmp/3-4 from 10.0.0.0/8", "tcp/80 from 10.0.0.0/8"]
    );
}

#[test]
fn only_the_default_tags_reach_the_shared_group() {
    let mut resolved = managed("0.0.0.0/0");
    resolved.default_tags = parse_pairs("org=acme").unwrap();
    let fixture = fixture(json!({TAGS.key: "team=edge, org=mine"}));
    let state = fixture.desire(&[], resolved).unwrap();
    let tags = |key| Some(find(&state, key).user_tags.clone());
    assert_eq!(tags("backend security group"), parse_pairs("org=acme"));
    assert_eq!(tags("internal NLB"), parse_pairs("org=acme, team=edge"));
}

#[test]
fn wider_ranges_wait_until_the_public_predecessor_has_gone() {
    let fixture = fixture(json!({"trimtab.dev/scheme": "internal"}));
    let narrow = Rule::new("tcp", Some((80, 80)), range("192.0.2.0/24"));
    let group = AwsResource::unnamed(Spec::SecurityGroup(Rules::from([narrow])));
    let mut resolved = managed("0.0.0.0/0");
    resolved.retiring = vec![AwsResource::unnamed(Spec::Nlb(Nlb::new(Scheme::External)))];
    let state = fixture.desire(&[owned(&fixture, group)], resolved).unwrap();
    assert_eq!(rules(&state), ["tcp/80 from 192.0.2.0/24"]);
}

#[test]
fn a_group_that_no_listener_uses_is_not_deleted() {
    let fixture = fixture(json!({}));
    let observed = [owned(&fixture, group(None))];
    let plan = fixture.plan(&observed, managed("0.0.0.0/0")).unwrap();
    assert!(
        plan.iter().all(|step| step.starts_with("create")),
        "{plan:?}"
    );
}

#[test]
fn a_guest_is_admitted_before_it_listens_and_changes_no_nlb() {
    let key = NlbKey::Borrowed("edge".to_owned());
    let nlb = Nlb {
        key: key.clone(),
        ..Nlb::new(Scheme::Internal)
    };
    let resource = AwsResource::new("edge", Spec::Nlb(nlb));
    let guest = GuestRules {
        group: "sg-edge".to_owned(),
        rules: Rules::from([Rule::new("tcp", Some((80, 80)), range("10.0.0.0/8"))]),
    };
    let nlb = ResolvedNlb::Unchanged {
        resource: Box::new(resource.clone()),
        rules: ClientRules::Guest(guest),
    };
    let mut resolved = resolved(&key, nlb);
    resolved.access = TargetAccess::default();
    let observed = [Observed::new(resource, Ownership::Borrowed)];
    let expected = [
        "create rules in sg-edge",
        "create target group 80 of NLB edge",
        "create listener 80 of NLB edge",
    ];
    assert_eq!(
        fixture(json!({})).plan(&observed, resolved).unwrap(),
        expected
    );
}
