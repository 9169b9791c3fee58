//! An update taken apart, so that a change which the super cluster refuses holds back no other.

use super::json::{at, fields, items, put};
use super::marks::{self, PREFIX, SENT};
use super::sent::Sent;
use serde_json::Value;
use std::collections::BTreeSet;

const ANNOTATIONS: &str = "/metadata/annotations";
const LABELS: &str = "/metadata/labels";

/// One changed field.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    /// The JSON pointer of the object that holds the field.
    holder: String,
    field: String,
}

impl Piece {
    fn pointer(&self) -> String {
        format!("{}/{}", self.holder, self.field.replace('~', "~0").replace('/', "~1"))
    }

    pub fn is_spec(&self, fields: &[&str]) -> bool {
        self.is_in_spec() && fields.contains(&self.field.as_str())
    }

    pub fn is_in_spec(&self) -> bool {
        self.holder == "/spec"
    }

    /// Beside `metadata`, as a Secret's `data` is.
    pub fn is_top_level(&self) -> bool {
        self.holder.is_empty()
    }

    pub fn is_label(&self) -> bool {
        self.holder == LABELS
    }

    pub fn is_annotation(&self) -> bool {
        self.holder == ANNOTATIONS
    }

    pub fn is_mark(&self) -> bool {
        self.field.starts_with(PREFIX)
    }
}

/// How a kind's update comes apart.
#[derive(Clone, Copy)]
pub struct Splitting {
    /// The lists in `spec` whose elements change each by itself.
    pub lists: &'static [&'static str],
    /// Whether the first change must not arrive without the second: it would mean something else, or be open to more.
    pub needs: fn(&Piece, &Piece) -> bool,
    /// The annotations and fields of `spec` that limit the access to an object. What replaces one may be the very
    /// part that is refused, so none is lifted by itself.
    pub limits: fn(&Value) -> Vec<String>,
}

impl Splitting {
    /// Every field of `spec`, every label and every annotation stands by itself.
    pub const LOOSE: Self = Self { lists: &[], needs: |_, _| false, limits: |_| Vec::new() };

    /// The pointers of what changes when only the piece at `pointer` is chosen.
    #[cfg(test)]
    pub fn brought_by(self, live: &Value, next: &Value, pointer: &str) -> Vec<String> {
        let all = between(self, live, next);
        let chosen = Vec::from_iter(all.iter().filter(|piece| piece.pointer() == pointer).cloned());
        between(self, live, &apply(self, live, next, &all, &chosen)).iter().map(Piece::pointer).collect()
    }
}

/// The fields in which `next` differs from `live`, the body's first.
pub fn between(splitting: Splitting, live: &Value, next: &Value) -> Vec<Piece> {
    let mut holders = vec![String::new()];
    let has_spec = live["spec"].is_object() && next["spec"].is_object();
    holders.extend(has_spec.then(|| "/spec".into()));
    let lists = splitting.lists;
    for list in lists {
        holders.extend((0..items(&live["spec"][list]).len()).map(|index| format!("/spec/{list}/{index}")));
    }
    holders.extend([LABELS, ANNOTATIONS].map(String::from));

    let mut pieces = Vec::new();
    for holder in holders {
        let [before, after] = [live, next].map(|object| object.pointer(&holder).unwrap_or(&Value::Null));
        let names: BTreeSet<&String> = match holder.as_str() {
            "" => marks::body(live).chain(marks::body(next)).map(|(name, _)| name).collect(),
            _ => fields(before).chain(fields(after)).map(|(name, _)| name).collect(),
        };
        let is_piece = |name: &str| match holder.as_str() {
            "" => !(has_spec && name == "spec"),
            "/spec" => !lists.contains(&name),
            _ => name != SENT,
        };
        let changed = names.into_iter().filter(|name| is_piece(name) && before[name] != after[name]);
        pieces.extend(changed.map(|field| Piece { holder: holder.clone(), field: field.clone() }));
    }
    pieces
}

/// `live` with the `chosen` of `all` the pieces of `next`, those that they need, and a record that is true of both.
pub fn apply(splitting: Splitting, live: &Value, next: &Value, all: &[Piece], chosen: &[Piece]) -> Value {
    let (before, after) = ((splitting.limits)(live), (splitting.limits)(next));
    let lifts_limit =
        |piece: &Piece| !piece.is_label() && before.contains(&piece.field) && !after.contains(&piece.field);
    let chosen = Vec::from_iter(chosen.iter().filter(|piece| !lifts_limit(piece)));
    // A tenant can set thousands of labels and annotations, and those need nothing.
    let is_plain_metadata = |piece: &Piece| piece.holder.starts_with("/metadata") && !piece.is_mark();
    let leaders = Vec::from_iter(chosen.iter().filter(|piece| !is_plain_metadata(piece)));
    let needed = all.iter().filter(|other| leaders.iter().any(|leader| (splitting.needs)(leader, other)));
    let (mut body, mut applied) = (live.clone(), BTreeSet::new());
    for piece in chosen.iter().copied().chain(needed) {
        if piece.holder.starts_with("/metadata") {
            at(&mut body, &piece.holder[1..]);
        }
        let value = next.pointer(&piece.pointer()).cloned().unwrap_or_default();
        body.pointer_mut(&piece.holder).into_iter().for_each(|holder| put(holder, &piece.field, value.clone()));
        applied.insert(piece.pointer());
    }
    Sent::of(live).on_the_way_to(Sent::of(next), &applied).record(&mut body);
    body
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::sent::{merge, tests::sealed};
    use proptest::prelude::*;
    use serde_json::json;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_part_of_an_update_can_be_finished_or_taken_back(
            maps in proptest::array::uniform6(prop::collection::btree_map("[abc]", "[12]", 1..3)),
            picked in any::<u16>(),
        ) {
            let [first, second, third] = [0, 2, 4].map(|index| sealed(json!(maps[index]), json!(maps[index + 1])));
            let next = merge(&first, &second);
            let all = between(Splitting::LOOSE, &first, &next);
            let chosen = all.iter().enumerate().filter(|(index, _)| picked >> index & 1 == 1).map(|it| it.1.clone());
            let partial = apply(Splitting::LOOSE, &first, &next, &all, &Vec::from_iter(chosen));
            for desired in [first, second, third] {
                prop_assert_eq!(merge(&partial, &desired), desired);
            }
        }
    }
}
