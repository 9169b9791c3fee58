//! Checks the syncer's decisions in every interleaving within a bound. See `hack/model`.

mod convergence;
mod flaw;
mod object;
mod product;
mod rules;
mod servers;
mod setup;
mod syncer;
mod watch;
mod world;

/// Where the product's files look for these.
mod sync {
    pub use crate::product::{occupant::Occupant, verdict::Verdict};
}

use std::process::ExitCode;
use std::time::Instant;

use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::convergence::Convergence;
use crate::flaw::{FLAWS, Planted};
use crate::object::{Name, PODS, SECRETS};
use crate::rules::Rule;
use crate::setup::{Needs, Setup};
use crate::watch::MOST_EVENTS_BEHIND;
use crate::world::{Action, User, World};

/// A name's UIDs must fit the bits of a byte.
const MOST_STEPS: u8 = 6;

#[derive(Default)]
struct Bound {
    writes: u8,
    faults: u8,
    setup: Setup,
    /// The one property to check.
    only: Option<&'static str>,
    convergence: Convergence,
}

fn title(rule: Option<Rule>) -> &'static str {
    match rule {
        Some(Rule::TokensFirst) => "tokens first",
        Some(Rule::NoOvertaking) => "no overtaking",
        Some(Rule::PolicyFirst) => "policy first",
        Some(Rule::IsolationFirst) => "isolation first",
        Some(Rule::NoGoingBack) => "no going back",
        Some(Rule::NoSecondRun) => "no second run",
        Some(Rule::NoWrongDelete) => "no wrong delete",
        None => "convergence",
    }
}

impl Model for Bound {
    type State = World;
    type Action = Action;

    /// With both Secrets, with and without the policy, and with the first pod running or none.
    fn init_states(&self) -> Vec<World> {
        let needs = self.setup.needs;
        let start = |has_policy: bool, has_pod: bool| {
            let secrets = SECRETS.map(Name::Secret).into_iter().filter(|_| needs.secrets());
            let needed = secrets.chain((has_policy && needs.policy()).then_some(Name::Policy));
            let first = needed.map(User::Puts).chain(has_pod.then_some(User::CreatesPod(0)));
            World::new(self.setup, first, self.writes, self.faults)
        };
        let mut worlds = vec![start(false, false), start(true, false), start(false, true), start(true, true)];
        worlds.dedup();
        worlds
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        if world.broken.is_none() {
            world.actions(actions);
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        world.after(action)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        use Rule::{IsolationFirst, NoGoingBack, NoOvertaking, NoSecondRun, NoWrongDelete, PolicyFirst, TokensFirst};
        let all: [Property<Self>; 8] = [
            Property::always(title(Some(TokensFirst)), |_, world: &World| world.broken != Some(TokensFirst)),
            Property::always(title(Some(NoOvertaking)), |_, world: &World| world.broken != Some(NoOvertaking)),
            Property::always(title(Some(PolicyFirst)), |_, world: &World| world.broken != Some(PolicyFirst)),
            Property::always(title(Some(IsolationFirst)), |_, world: &World| world.broken != Some(IsolationFirst)),
            Property::always(title(Some(NoGoingBack)), |_, world: &World| world.broken != Some(NoGoingBack)),
            Property::always(title(Some(NoSecondRun)), |_, world: &World| world.broken != Some(NoSecondRun)),
            Property::always(title(Some(NoWrongDelete)), |_, world: &World| world.broken != Some(NoWrongDelete)),
            Property::always(title(None), |bound: &Self, world: &World| bound.convergence.follows_from(world)),
        ];
        all.into_iter().filter(|property| self.only.is_none_or(|only| only == property.name)).collect()
    }
}

impl Bound {
    /// The number of states visited, and a short way to a broken property, with that property's name.
    fn check(self) -> (usize, Option<String>) {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let checker = self.checker().threads(threads).finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
        let failure = checker.discoveries().into_iter().next().map(|(name, path)| {
            let steps: Vec<String> = path.into_actions().iter().map(|action| format!("\n    {action:?}")).collect();
            format!("breaks \"{name}\":{}", steps.concat())
        });
        (checker.unique_state_count(), failure)
    }
}

fn parse(argument: &str) -> Option<Bound> {
    let (needs, numbers) = match argument.split_once(':') {
        None => (Needs::Secrets, argument),
        Some(("policy", numbers)) => (Needs::Policy, numbers),
        Some(("both", numbers)) => (Needs::Both, numbers),
        Some(_) => return None,
    };
    let (setup, (writes, faults)) = (Setup { needs, flaw: None }, numbers.split_once(',')?);
    let (writes, faults): (u8, u8) = (writes.parse().ok()?, faults.parse().ok()?);
    (writes.saturating_add(faults) <= MOST_STEPS).then_some(Bound { writes, faults, setup, ..Bound::default() })
}

fn holds(bound: Bound) -> bool {
    let (start, Bound { writes, faults, setup, .. }) = (Instant::now(), &bound);
    let limits = format!("{:?}, {writes} writes and {faults} faults", setup.needs);
    let (states, failure) = bound.check();
    let outcome = failure.as_deref().unwrap_or("every property holds");
    println!("{limits}: {states} states in {:.0?}; {outcome}", start.elapsed());
    failure.is_none()
}

fn is_found(&(flaw, rule, needs, writes, faults): &Planted) -> bool {
    let setup = Setup { needs, flaw: Some(flaw) };
    let (_, failure) = Bound { writes, faults, setup, only: Some(title(rule)), ..Bound::default() }.check();
    println!("the flaw {flaw:?} {}", failure.as_deref().unwrap_or("IS NOT FOUND"));
    failure.is_some()
}

fn main() -> ExitCode {
    let (pods, secrets) = (PODS.len(), SECRETS.len());
    println!("{pods} pods, {secrets} Secrets, a policy, and each watch up to {MOST_EVENTS_BEHIND} events behind");
    let mut is_sound = true;
    for argument in std::env::args().skip(1) {
        is_sound &= match parse(&argument) {
            Some(bound) => holds(bound),
            None if argument == "flaws" => FLAWS.iter().filter(|flaw| !is_found(flaw)).count() == 0,
            None => {
                eprintln!("{argument:?} is neither \"flaws\" nor a bound with a sum of at most {MOST_STEPS}");
                return ExitCode::from(2);
            }
        };
    }
    if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
