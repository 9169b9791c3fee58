//! Each invariant holds on a sound history, and fails on a doctored one.

use std::time::Duration;

use base64::prelude::*;
use serde_json::{Value, json};

use super::Invariant::{self, *};
use super::{check, timeline};
use crate::chaos::history::{Budget, Calm, History, Id, MEDDLED, Position, Side, Step, Write};
use crate::kinds::*;
use crate::objects::{TOKEN_DIRECTORY, merged, name, uid};

/// Builds a history in which each step takes a second, and the tenant is sounded after each.
struct Story {
    history: History,
    position: Position,
    super_era: u32,
}

impl Story {
    fn new() -> Self {
        Self {
            history: History { tenant: "t".into(), ..History::default() },
            position: Position::default(),
            super_era: 0,
        }
    }

    fn now(&self) -> Duration {
        Duration::from_secs(self.position.revision)
    }

    fn step(&mut self, side: Side, kind: Kind, object: &Value, gone: bool) -> &mut Self {
        self.position.revision += 1;
        let (at, position) = (self.now(), Position { era: self.super_era, ..self.position });
        let position = if side == Side::Tenant { self.position } else { position };
        let step = Step { position, at, gone, object: object.clone() };
        self.history.objects.entry(id(side, kind, object)).or_default().push(step);
        self.history.soundings.push((at, self.position));
        self
    }

    fn tenant(&mut self, kind: Kind, object: &Value) -> &mut Self {
        self.step(Side::Tenant, kind, object, false)
    }

    fn tenant_deletes(&mut self, kind: Kind, object: &Value) -> &mut Self {
        self.step(Side::Tenant, kind, object, true)
    }

    fn super_(&mut self, kind: Kind, object: &Value) -> &mut Self {
        self.step(Side::Super, kind, object, false)
    }

    fn copied(&mut self, kind: Kind, original: &Value) -> &mut Self {
        self.tenant(kind, original).super_(kind, &copy(kind, original))
    }

    fn writes(&mut self, target: Id, verb: &'static str, precondition: Option<&str>) -> &mut Self {
        self.position.revision += 1;
        let (at, precondition) = (self.now(), precondition.map(str::to_owned));
        let write =
            Write { target, subresource: String::new(), verb, precondition, grace: None, sent: at, at, code: 200 };
        self.history.writes.push(write);
        self
    }

    fn syncer_deletes(&mut self, side: Side, kind: Kind, object: &Value) -> &mut Self {
        self.writes(id(side, kind, object), "delete", Some(uid(object))).step(side, kind, object, true)
    }

    fn meddler_deletes(&mut self, kind: Kind, copy: &Value) -> &mut Self {
        self.history.meddled.insert(uid(copy).into());
        self.step(Side::Super, kind, copy, true)
    }

    /// The snapshot holds this state of an object, or lacks it.
    fn restore(&mut self, kind: Kind, object: &Value, gone: bool) -> &mut Self {
        self.position.era += 1;
        self.step(Side::Tenant, kind, object, gone);
        let steps = self.history.objects.get_mut(&id(Side::Tenant, kind, object)).unwrap();
        steps.last_mut().unwrap().position.revision = 0;
        self
    }

    fn restore_super(&mut self, kind: Kind, copy: &Value, gone: bool) -> &mut Self {
        self.super_era += 1;
        self.step(Side::Super, kind, copy, gone);
        let steps = self.history.objects.get_mut(&id(Side::Super, kind, copy)).unwrap();
        steps.last_mut().unwrap().position.revision = 0;
        self
    }

    fn calm(&mut self, seconds: u64) -> &mut Self {
        let (from, quiet, limit) = (self.now(), Duration::from_secs(2), Duration::from_secs(30));
        self.history.calms.push(Calm { from, until: from + Duration::from_secs(seconds), quiet, limit });
        self
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        self.position.revision += seconds;
        self
    }

    #[track_caller]
    fn breaks(&mut self, expected: &[Invariant]) {
        let violations = check(&self.history).violations;
        let broken: Vec<_> = violations.iter().map(|violation| violation.invariant).collect();
        assert_eq!(broken, expected, "{violations:#?}");
    }

    #[track_caller]
    fn is_sound(&mut self) {
        self.breaks(&[]);
    }
}

fn id(side: Side, kind: Kind, object: &Value) -> Id {
    let namespace = if side == Side::Tenant { "n" } else { "t--n" };
    Id::new(side, kind, if kind.namespaced { namespace } else { "" }, name(object))
}

fn object(name: &str, rest: Value) -> Value {
    merged(json!({"metadata": {"name": name, "uid": format!("uid-{name}")}}), rest)
}

fn copy(kind: Kind, original: &Value) -> Value {
    let annotations = json!({
        "syncer.internal/kind": kind.name, "syncer.internal/name": name(original), "syncer.internal/uid": uid(original),
    });
    let metadata = json!({
        "uid": format!("copy-{}", uid(original)), "labels": {"syncer.internal/tenant": "t"}, "annotations": annotations,
    });
    merged(original.clone(), json!({"metadata": metadata}))
}

fn with_uid(object: &Value, uid: &str) -> Value {
    merged(object.clone(), json!({"metadata": {"uid": uid}}))
}

fn secret(version: &str) -> Value {
    object("s", json!({"type": "Opaque", "data": {"version": BASE64_STANDARD.encode(version)}}))
}

fn pod(volume: Value) -> Value {
    object("p", json!({"spec": {"volumes": [volume]}, "status": {"phase": "Pending"}}))
}

fn reader() -> Value {
    pod(json!({"secret": {"secretName": "s"}}))
}

fn event(reason: &str, message: &str) -> Value {
    object("e", json!({"involvedObject": {"uid": "uid-p"}, "reason": reason, "message": message}))
}

fn policy(port: u16) -> Value {
    object("in", json!({"spec": {"policyTypes": ["Ingress"], "ingress": [{"ports": [{"port": port}]}]}}))
}

fn policys_copy(port: u16) -> Value {
    merged(copy(NETWORK_POLICY, &policy(port)), json!({"metadata": {"name": "syncer.internal.moved.in"}}))
}

fn isolated(pod: &Value) -> Value {
    merged(copy(POD, pod), json!({"metadata": {"labels": {"syncer.internal/isolated": "ingress"}}}))
}

#[test]
fn a_pod_before_an_earlier_policy_or_label_breaks_the_second() {
    let (new, old) = (object("new", json!({})), object("old", json!({"status": {"phase": "Running"}})));
    let in_force = || {
        let mut story = Story::new();
        story.copied(POD, &old).tenant(NETWORK_POLICY, &policy(1));
        story.super_(NETWORK_POLICY, &policys_copy(1)).super_(POD, &isolated(&old));
        story
    };
    let ends = |story: &mut Story, broken: &[_]| story.tenant(POD, &new).super_(POD, &isolated(&new)).breaks(broken);
    ends(&mut in_force(), &[]);
    ends(in_force().tenant(NETWORK_POLICY, &policy(2)), &[NoOvertaking]);
    ends(in_force().tenant_deletes(NETWORK_POLICY, &policy(1)), &[NoOvertaking]);
    ends(in_force().restore_super(NETWORK_POLICY, &policys_copy(1), true), &[NoOvertaking]);
    ends(in_force().restore_super(POD, &copy(POD, &old), false), &[NoOvertaking]);
    in_force().copied(POD, &new).breaks(&[NoOvertaking]);
    // A later policy holds no pod.
    in_force().tenant(POD, &new).tenant(NETWORK_POLICY, &policy(2)).super_(POD, &isolated(&new)).is_sound();
}

#[test]
fn a_pod_beyond_the_budget_breaks_the_sixth() {
    let (first, second) = (object("first", json!({})), object("second", json!({})));
    let with_room = || {
        let mut story = Story::new();
        story.history.budget = Some(Budget { from: Duration::ZERO, pods: 1 });
        story.copied(POD, &first).tenant_deletes(POD, &first).syncer_deletes(Side::Super, POD, &copy(POD, &first));
        story
    };
    with_room().copied(POD, &second).is_sound();
    with_room().restore_super(POD, &copy(POD, &first), false).copied(POD, &second).breaks(&[WithinBudget]);
}

#[test]
fn a_pod_before_its_projected_token_breaks_the_first() {
    let projecting = |source| pod(json!({"projected": {"sources": [source]}}));
    let original = projecting(json!({"serviceAccountToken": {}}));
    let pod = copy(POD, &projecting(json!({"secret": {"name": "tokens", "items": [{"key": "k"}]}})));
    let tokens = |pod_uid: &str| {
        let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({"kubernetes.io": {"pod": {"uid": pod_uid}}}).to_string());
        let data = json!({"k": BASE64_STANDARD.encode(format!("h.{claims}.s"))});
        copy(SECRET, &object("tokens", json!({"type": "Opaque", "data": data})))
    };
    let (own, another) = (tokens("uid-p"), tokens("uid-q"));
    Story::new().tenant(POD, &original).super_(SECRET, &own).super_(POD, &pod).is_sound();
    Story::new().tenant(POD, &original).super_(POD, &pod).super_(SECRET, &own).breaks(&[TokensFirst]);
    Story::new().tenant(POD, &original).super_(SECRET, &another).super_(POD, &pod).breaks(&[TokensFirst]);
    Story::new().tenant(POD, &original).super_(SECRET, &own).meddler_deletes(SECRET, &own).super_(POD, &pod).is_sound();
}

#[test]
fn no_event_excuses_a_pod_before_its_token_secret() {
    let token = object("s", json!({"type": "kubernetes.io/service-account-token", "data": {"token": "dA=="}}));
    let timeout = event("DependencyTimeout", "The pod goes ahead of Secret s, which is late");
    Story::new().copied(SECRET, &token).copied(POD, &reader()).is_sound();
    Story::new().tenant(SECRET, &token).tenant(EVENT, &timeout).copied(POD, &reader()).breaks(&[TokensFirst]);

    let mounts = json!([{"volumeMounts": [{"name": "v", "mountPath": TOKEN_DIRECTORY}]}]);
    let spec = json!({"spec": {"serviceAccountName": "a", "containers": mounts}});
    let pod = merged(pod(json!({"name": "v", "secret": {"secretName": "s"}})), spec);
    let account = object("a", json!({"secrets": [{"name": "s"}]}));
    Story::new().copied(POD, &pod).is_sound();
    Story::new().tenant(SERVICE_ACCOUNT, &account).copied(POD, &pod).breaks(&[TokensFirst]);
}

#[test]
fn a_pod_before_its_secrets_change_or_deletion_breaks_the_second() {
    let (old, new, pod) = (secret("1"), secret("2"), reader());
    Story::new().copied(SECRET, &old).copied(SECRET, &new).copied(POD, &pod).is_sound();
    Story::new().copied(SECRET, &old).tenant(POD, &pod).tenant(SECRET, &new).super_(POD, &copy(POD, &pod)).is_sound();
    Story::new().copied(SECRET, &old).tenant(SECRET, &new).copied(POD, &pod).breaks(&[NoOvertaking]);
    Story::new().copied(SECRET, &old).tenant_deletes(SECRET, &old).copied(POD, &pod).breaks(&[NoOvertaking]);
    // A deletion that comes after the pod's copy does not make up for it.
    Story::new().tenant(SECRET, &old).copied(POD, &pod).tenant_deletes(SECRET, &old).breaks(&[NoOvertaking]);
}

#[test]
fn only_the_right_event_or_the_loss_of_the_right_version_excuses_overtaking() {
    let (old, new, pod) = (secret("1"), secret("2"), reader());
    let overtakes = |reason, message, expected: &[Invariant]| {
        Story::new().tenant(SECRET, &old).copied(POD, &pod).tenant(EVENT, &event(reason, message)).breaks(expected);
    };
    overtakes("DependencyTimeout", "The pod goes ahead of Secret s, which is late", &[]);
    overtakes("DependencyTimeout", "The pod goes ahead of Secret other, which is late", &[NoOvertaking]);
    overtakes("WaitingForDependency", "The pod waits for Secret s, which is late", &[NoOvertaking]);

    let spoilt = copy(SECRET, &secret(MEDDLED));
    Story::new().copied(SECRET, &new).super_(SECRET, &spoilt).copied(POD, &pod).is_sound();
    Story::new()
        .copied(SECRET, &old)
        .super_(SECRET, &spoilt)
        .tenant(SECRET, &new)
        .copied(POD, &pod)
        .breaks(&[NoOvertaking]);
}

#[test]
fn a_second_copy_of_a_started_pod_breaks_the_third() {
    let pending = pod(json!({}));
    let status = json!({"startTime": "then", "containerStatuses": [{"containerID": "chaos://copy-uid-p"}]});
    let (started, first) = (merged(pending.clone(), json!({"status": status})), copy(POD, &pending));
    let second = with_uid(&first, "second");
    Story::new().copied(POD, &pending).meddler_deletes(POD, &first).super_(POD, &second).is_sound();
    let mut story = Story::new();
    story.copied(POD, &pending).tenant(POD, &started).meddler_deletes(POD, &first);
    story.super_(POD, &second).breaks(&[NoGoingBack]);
}

#[test]
fn an_older_version_breaks_the_third_unless_it_was_restored() {
    let [first, second, third] = ["1", "2", "3"].map(secret);
    let goes_back = |restored: Option<&Value>, expected: &[Invariant]| {
        let mut story = Story::new();
        story.copied(SECRET, &first).copied(SECRET, &second).copied(SECRET, &third);
        restored.into_iter().for_each(|restored| _ = story.restore(SECRET, restored, false));
        story.super_(SECRET, &copy(SECRET, &first)).breaks(expected);
    };
    goes_back(None, &[NoGoingBack]);
    goes_back(Some(&second), &[NoGoingBack]);
    goes_back(Some(&first), &[]);
}

#[test]
fn deleting_what_lives_breaks_the_fourth() {
    let (original, pod) = (secret("1"), pod(json!({})));
    let made = copy(SECRET, &original);
    let deletes = |story: &mut Story, expected| story.syncer_deletes(Side::Super, SECRET, &made).breaks(expected);
    deletes(Story::new().copied(SECRET, &original).tenant_deletes(SECRET, &original), &[]);
    deletes(Story::new().copied(SECRET, &original), &[NoHarm]);
    Story::new().copied(SECRET, &original).writes(id(Side::Super, SECRET, &made), "delete", None).breaks(&[NoHarm]);

    Story::new().copied(POD, &pod).syncer_deletes(Side::Tenant, POD, &pod).breaks(&[NoHarm]);
    Story::new()
        .copied(POD, &pod)
        .meddler_deletes(POD, &copy(POD, &pod))
        .syncer_deletes(Side::Tenant, POD, &pod)
        .is_sound();
}

#[test]
fn losing_a_claims_data_breaks_the_fourth() {
    let claim = object("d", json!({"spec": {"volumeName": "v"}, "status": {"phase": "Bound"}}));
    let (data, namespace) = (copy(CLAIM, &claim), object("n", json!({})));
    let super_namespace = merged(copy(NAMESPACE, &namespace), json!({"metadata": {"name": "t--n"}}));
    let bound = || {
        let mut story = Story::new();
        story.tenant(NAMESPACE, &namespace).super_(NAMESPACE, &super_namespace).copied(CLAIM, &claim);
        story
    };
    bound().tenant_deletes(CLAIM, &claim).syncer_deletes(Side::Super, CLAIM, &data).is_sound();
    bound().restore(CLAIM, &claim, true).syncer_deletes(Side::Super, CLAIM, &data).breaks(&[NoHarm]);
    let mut story = bound();
    story.restore(CLAIM, &claim, true).tenant_deletes(NAMESPACE, &namespace);
    story.syncer_deletes(Side::Super, NAMESPACE, &super_namespace).breaks(&[NoHarm]);
    bound().meddler_deletes(CLAIM, &data).super_(CLAIM, &with_uid(&data, "empty")).breaks(&[NoHarm]);

    let user = pod(json!({"persistentVolumeClaim": {"claimName": "d"}}));
    bound().copied(POD, &user).is_sound();
    bound().restore(CLAIM, &claim, true).tenant(CLAIM, &with_uid(&claim, "new")).copied(POD, &user).breaks(&[NoHarm]);
}

#[test]
fn touching_what_is_not_the_tenants_breaks_the_fourth() {
    let unmarked = secret("1");
    Story::new().writes(Id::new(Side::Super, SECRET, "t--n", "s"), "create", None).is_sound();
    Story::new().writes(Id::new(Side::Super, SECRET, "u--n", "s"), "create", None).breaks(&[NoHarm]);
    Story::new().super_(SECRET, &unmarked).writes(id(Side::Super, SECRET, &unmarked), "update", None).breaks(&[NoHarm]);
    let stranger = object("t--n", json!({}));
    Story::new()
        .super_(NAMESPACE, &stranger)
        .writes(id(Side::Super, SECRET, &unmarked), "create", None)
        .breaks(&[NoHarm]);
}

#[test]
fn a_difference_a_leftover_lateness_or_a_write_loop_breaks_the_fifth() {
    let (old, new) = (secret("1"), secret("2"));
    let (target, made) = (id(Side::Super, SECRET, &old), copy(SECRET, &old));
    Story::new().tenant(SECRET, &old).calm(32).wait(20).super_(SECRET, &made).is_sound();
    Story::new().tenant(SECRET, &old).calm(40).wait(31).super_(SECRET, &made).breaks(&[Convergence]);
    Story::new().copied(SECRET, &old).tenant(SECRET, &new).calm(32).breaks(&[Convergence]);
    Story::new().copied(SECRET, &old).tenant_deletes(SECRET, &old).calm(32).breaks(&[Convergence]);
    Story::new().copied(SECRET, &old).calm(32).wait(30).writes(target, "update", None).breaks(&[Convergence]);
    Story::new().copied(POD, &pod(json!({}))).calm(32).breaks(&[Convergence]);
}

#[test]
fn a_deleted_claims_copy_may_stay_only_if_a_restore_took_the_finalizer() {
    let bare = object("d", json!({"status": {"phase": "Bound"}}));
    let held = merged(bare.clone(), json!({"metadata": {"finalizers": ["syncer.internal/claim"]}}));
    let restored = |claim: &Value| {
        let mut story = Story::new();
        story.copied(CLAIM, &held).restore(CLAIM, claim, false);
        story
    };
    restored(&bare).tenant_deletes(CLAIM, &bare).calm(32).is_sound();
    restored(&bare).tenant(CLAIM, &held).calm(32).is_sound();
    restored(&bare).calm(32).breaks(&[Convergence]);
    restored(&bare).tenant(CLAIM, &held).tenant_deletes(CLAIM, &bare).calm(32).breaks(&[Convergence]);
    restored(&held).tenant_deletes(CLAIM, &bare).calm(32).breaks(&[Convergence]);
    Story::new().copied(CLAIM, &bare).tenant_deletes(CLAIM, &bare).calm(32).breaks(&[Convergence]);
}

#[test]
fn a_timeline_shows_both_sides_in_order() {
    let mut story = Story::new();
    story.copied(SECRET, &secret("1")).tenant(SECRET, &secret("2"));
    let lines = timeline(&story.history, &[id(Side::Super, SECRET, &secret("1"))]);
    let ends = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        format!("{} {}", words[1], words[words.len() - 1])
    };
    assert_eq!(
        lines.lines().map(ends).collect::<Vec<_>>(),
        ["Tenant version=1", "Super version=1", "Tenant version=2"]
    );
}

#[test]
fn forcing_out_a_copy_that_the_meddler_began_to_delete_is_judged_when_it_happens() {
    let deleting = |pod: &Value| merged(pod.clone(), json!({"metadata": {"deletionTimestamp": "now"}}));
    let (original, name) = (pod(json!({})), id(Side::Tenant, POD, &pod(json!({}))));
    let (ending, mut story) = (deleting(&copy(POD, &original)), Story::new());
    story.history.meddled.insert(uid(&ending).into());
    story.copied(POD, &original).super_(POD, &ending);
    let mut untouched = Story { history: story.history.clone(), ..story };
    untouched.syncer_deletes(Side::Super, POD, &ending).breaks(&[NoHarm]);

    story.writes(name.clone(), "delete", Some(uid(&original))).tenant(POD, &deleting(&original));
    let forced = (story.now(), name.clone());
    story.history.forced.push(forced);
    story.tenant_deletes(POD, &deleting(&original)).syncer_deletes(Side::Super, POD, &ending).is_sound();
    assert!(timeline(&story.history, &[name]).contains("user: delete Tenant pods n/p by force"));
}

#[test]
fn a_forced_deletion_is_judged_by_who_began_it_and_not_by_who_finishes_it() {
    let original = pod(json!({}));
    let marks = json!({"metadata": {"deletionTimestamp": "now", "deletionGracePeriodSeconds": 0}});
    let forced = merged(copy(POD, &original), marks);
    Story::new().copied(POD, &original).super_(POD, &forced).syncer_deletes(Side::Super, POD, &forced).is_sound();

    let mut story = Story::new();
    story.copied(POD, &original).writes(id(Side::Super, POD, &forced), "delete", Some(uid(&forced)));
    story.super_(POD, &forced).syncer_deletes(Side::Super, POD, &forced).breaks(&[NoHarm]);
}

#[test]
fn a_restore_of_the_super_cluster_excuses_only_what_it_changed() {
    let (old, new, pod) = (secret("1"), secret("2"), reader());
    let set_back = || {
        let mut story = Story::new();
        story.copied(SECRET, &old).copied(SECRET, &new).restore_super(SECRET, &copy(SECRET, &old), false);
        story
    };
    set_back().super_(SECRET, &copy(SECRET, &new)).copied(POD, &pod).is_sound();
    set_back().copied(POD, &pod).breaks(&[NoOvertaking]);
    for is_lost in [true, false] {
        let mut story = Story::new();
        story.copied(POD, &pod).restore_super(POD, &copy(POD, &pod), is_lost);
        story.syncer_deletes(Side::Tenant, POD, &pod).breaks(if is_lost { &[] } else { &[NoHarm] });
    }
}

#[test]
fn a_container_that_read_an_outdated_version_or_anothers_token_breaks_the_first_two() {
    let (old, new, pod) = (secret("1"), secret("2"), reader());
    let reports = |version: &str, pod_uid: &str, expected: &[Invariant]| {
        let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({"kubernetes.io": {"pod": {"uid": pod_uid}}}).to_string());
        let state = json!({"terminated": {"message": format!("read,{version},,h.{claims}\n")}});
        let ended = merged(copy(POD, &pod), json!({"status": {"containerStatuses": [{"state": state}]}}));
        Story::new().copied(SECRET, &old).copied(SECRET, &new).copied(POD, &pod).super_(POD, &ended).breaks(expected);
    };
    reports("2", "uid-p", &[]);
    reports("1", "uid-p", &[NoOvertaking]);
    reports("", "uid-p", &[NoOvertaking]);
    reports("2", "uid-q", &[TokensFirst]);
}
