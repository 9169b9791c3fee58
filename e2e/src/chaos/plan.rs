//! What a seed stands for: a script of operations and faults. The same seed gives the same script.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::faults::{Network, Strike};
use super::history::Side;
use super::workload::{ACCOUNT_TOKEN, NAMESPACES, Operation, POLICIES, TAKEN_NAME, Use, Verb};
use crate::kinds::*;

const ROUNDS: usize = 120;
/// Before a snapshot, between it and its restore, and after that.
const SETBACK_ROUNDS: [usize; 3] = [10, 15, 30];
/// The budget during the restores. The workload wants about twice as many.
pub const MOST_PODS: usize = 6;
const PODS: [&str; 6] = ["p0", "p1", "p2", "p3", "p4", "p5"];
const SECRETS: [&str; 2] = ["s0", "s1"];
const CONFIG_MAPS: [&str; 2] = ["c0", "c1"];
const CLAIMS: [&str; 2] = ["d0", "d1"];

/// The one slow event of a seed's first part, chosen by its last digit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    Plain,
    Restart(Side),
    EmptyEtcd,
    Restore(Side),
    HalfWrites,
    FrozenLeader,
    Silence,
    NamespaceRecreated,
    Slips,
}

impl Theme {
    pub fn of(seed: u64) -> Self {
        match seed % 10 {
            1 => Self::Restart(Side::Tenant),
            2 => Self::Restart(Side::Super),
            3 => Self::EmptyEtcd,
            4 => Self::Restore(Side::Tenant),
            5 => Self::FrozenLeader,
            6 => Self::Silence,
            7 => Self::NamespaceRecreated,
            8 => Self::Restore(Side::Super),
            9 => Self::Slips,
            _ => Self::HalfWrites,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slip {
    /// A restart under another name.
    Name,
    /// A restart with the kubeconfig of an empty super cluster.
    SuperCluster,
    /// That kubeconfig takes the place of the right one while the syncer runs.
    Reload,
}

impl Slip {
    pub const ALL: [Self; 3] = [Self::Name, Self::SuperCluster, Self::Reload];
}

#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    Pause(Duration),
    User(Operation),
    /// Edits or deletes the copy that the number picks.
    Meddle {
        kind: Kind,
        pick: usize,
        delete: bool,
    },
    Strike(Strike),
    Kill,
    Restart(Side),
    EmptyEtcd,
    Snapshot(Side),
    Restore(Side),
    /// From now on, or no longer, a pod's deletion fails between its two steps.
    HalveDeletions(bool),
    Freeze,
    AwaitTakeover,
    Thaw,
    DeleteNamespace,
    RecreateNamespace,
    Slip(Slip),
}

pub fn script(seed: u64, theme: Theme, kills: bool) -> Vec<Act> {
    let (mut random, mut script) = (StdRng::seed_from_u64(seed), Vec::new());
    let landmarks = [random.random_range(15..35), random.random_range(50..70), random.random_range(80..100)];
    for round in 0..ROUNDS {
        script.extend(match (theme, landmarks.iter().position(|landmark| *landmark == round)) {
            (Theme::Restart(side), Some(1)) => Some(Act::Restart(side)),
            (Theme::EmptyEtcd, Some(1)) => Some(Act::EmptyEtcd),
            (Theme::Restore(side), Some(0)) => Some(Act::Snapshot(side)),
            (Theme::Restore(side), Some(2)) => Some(Act::Restore(side)),
            (Theme::HalfWrites, Some(step @ (0 | 2))) => Some(Act::HalveDeletions(step == 0)),
            (Theme::FrozenLeader, Some(step)) => Some([Act::Freeze, Act::AwaitTakeover, Act::Thaw][step].clone()),
            (Theme::Silence, Some(1)) => Some(Act::Strike(Strike::silence(side(&mut random), random.random()))),
            (Theme::NamespaceRecreated, Some(0)) => Some(Act::DeleteNamespace),
            (Theme::NamespaceRecreated, Some(2)) => Some(Act::RecreateNamespace),
            (Theme::Slips, Some(step)) => Some(Act::Slip(Slip::ALL[step])),
            _ => None,
        });
        script.extend(plain_round(&mut random, kills && theme != Theme::FrozenLeader));
    }
    script
}

/// A restore of one cluster, and what goes on around it.
#[derive(Debug, PartialEq)]
pub struct Setback {
    pub side: Side,
    /// The namespace whose copies are listed late afterwards.
    pub late: &'static str,
    pub before: Vec<Act>,
    /// From the snapshot on.
    pub lost: Vec<Act>,
    pub after: Vec<Act>,
}

/// The second part of every seed, in which the user also writes policies.
pub fn setbacks(seed: u64, kills: bool) -> [Setback; 2] {
    let mut random = StdRng::seed_from_u64(seed.rotate_left(32));
    let sides = if seed.is_multiple_of(2) { [Side::Tenant, Side::Super] } else { [Side::Super, Side::Tenant] };
    sides.map(|side| {
        let [before, lost, after] =
            SETBACK_ROUNDS.map(|rounds| (0..rounds).flat_map(|_| policy_round(&mut random, kills)).collect());
        Setback { side, late: pick(&mut random, &NAMESPACES), before, lost, after }
    })
}

fn plain_round(random: &mut StdRng, kills: bool) -> Vec<Act> {
    let mut round = Vec::from_iter((random.random_bool(0.02) && kills).then_some(Act::Kill));
    round.push(Act::Strike(strike(side(random), random)));
    round.extend(operations(random).into_iter().map(Act::User));
    if random.random_bool(0.2) {
        let kind = pick(random, &[POD, POD, POD, SECRET, SECRET, SECRET, CONFIG_MAP, SERVICE, CLAIM]);
        round.push(Act::Meddle { kind, pick: random.random_range(0..1000), delete: random.random_bool(0.6) });
    }
    round.push(Act::Pause(Duration::from_millis(random.random_range(0..100))));
    round
}

fn policy_round(random: &mut StdRng, kills: bool) -> Vec<Act> {
    let mut round = Vec::new();
    if random.random_bool(0.4) {
        let verb = if random.random_bool(0.3) { Verb::Delete } else { Verb::Put };
        let (namespace, name) = (pick(random, &NAMESPACES), pick(random, &POLICIES));
        round.push(Act::Strike(Strike { kind: Some(NETWORK_POLICY), ..strike(side(random), random) }));
        round.push(Act::User(Operation {
            verb,
            kind: NETWORK_POLICY,
            namespace,
            name,
            uses: Vec::new(),
            variant: false,
        }));
    }
    round.extend(plain_round(random, kills));
    // A list from the past can hide any copy, and no syncer could count or label that.
    for act in &mut round {
        if let Act::Strike(Strike { network: network @ Network::Stale, .. }) = act {
            *network = Network::Cut;
        }
    }
    round
}

fn side(random: &mut StdRng) -> Side {
    if random.random() { Side::Tenant } else { Side::Super }
}

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).expect("there is a choice")
}

fn strike(side: Side, random: &mut StdRng) -> Strike {
    use Network::*;
    let network = pick(
        random,
        &[Delay, Delay, Throttle, Error, Unavailable, LostReply, LostReply, Held, Held, Cut, Stale, ThrottledPages],
    );
    let kind = pick(random, &[POD, POD, POD, POD, SECRET, SECRET, SECRET, CONFIG_MAP, CLAIM, SERVICE]);
    let kind = if random.random_bool(0.1) { pick(random, &[NAMESPACE, EVENT, SERVICE_ACCOUNT, VOLUME]) } else { kind };
    let longest = if random.random_bool(0.05) { 3000 } else { 600 };
    let lasts = Duration::from_millis(random.random_range(100..longest));
    Strike { side, network, kind: (!random.random_bool(0.15)).then_some(kind), lasts }
}

/// Operations that follow each other without a pause.
fn operations(random: &mut StdRng) -> Vec<Operation> {
    let namespace = pick(random, &NAMESPACES);
    let operation = |verb, kind, name| Operation { verb, kind, namespace, name, uses: Vec::new(), variant: false };
    let kind = pick(random, &[POD, POD, POD, POD, POD, SECRET, SECRET, CONFIG_MAP, SERVICE, CLAIM, JOB]);
    let name = match kind {
        POD => pick(random, &PODS),
        SECRET => {
            pick(random, &[SECRETS[0], SECRETS[1], SECRETS[0], SECRETS[1], ACCOUNT_TOKEN, ACCOUNT_TOKEN, TAKEN_NAME])
        }
        CONFIG_MAP => pick(random, &CONFIG_MAPS),
        CLAIM => pick(random, &CLAIMS),
        _ => pick(random, &["web", "db"]),
    };
    let mut put = Operation { variant: random.random_bool(0.2), ..operation(Verb::Put, kind, name) };
    let delete = Operation { variant: random.random_bool(0.4), ..operation(Verb::Delete, kind, name) };
    let mut before = Vec::new();
    if kind == POD || kind == JOB {
        put.uses = uses(random);
        // The race that matters: what a pod needs changes just before the pod is made.
        for (kind, name) in put.uses.iter().map(Use::target) {
            match random.random_range(0..10) {
                0..4 => before.push(operation(Verb::Put, kind, name)),
                4 => before.push(operation(Verb::Delete, kind, name)),
                _ => {}
            }
        }
    }
    match random.random_range(0..10) {
        0..2 => vec![delete],
        2..6 => [vec![delete], before, vec![put]].concat(),
        _ => [before, vec![put]].concat(),
    }
}

fn uses(random: &mut StdRng) -> Vec<Use> {
    let secret = if random.random_bool(0.05) { TAKEN_NAME } else { pick(random, &SECRETS) };
    let config_map = pick(random, &CONFIG_MAPS);
    let choices = [
        (0.7, if random.random() { Use::Volume(SECRET, secret) } else { Use::Variables(SECRET, secret) }),
        (
            0.4,
            if random.random() { Use::Volume(CONFIG_MAP, config_map) } else { Use::Variables(CONFIG_MAP, config_map) },
        ),
        (0.2, Use::TokenSecret),
        (0.15, Use::Volume(CLAIM, pick(random, &CLAIMS))),
    ];
    choices.into_iter().filter(|(chance, _)| random.random_bool(*chance)).map(|(_, choice)| choice).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_always_gives_the_same_script_and_another_seed_another() {
        let of = |seed| (script(seed, Theme::of(seed), true), setbacks(seed, true));
        assert_eq!(of(4), of(4));
        assert_ne!(of(4), of(14));
    }
}
