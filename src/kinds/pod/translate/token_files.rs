//! Who can read a token file. A kubelet gives one to the pod's user, and a Secret's files are always root's.

use crate::translate::json::{each_mut, items, put};
use crate::translate::names::token_secret;
use serde_json::Value;

/// The kubelet's mode, to which it adds the group's right to read if there is an `fsGroup`.
const OWNER_ONLY: u32 = 0o600;
/// The user may or may not be in root's group, so both the group and the others must be able to read.
const EVERYBODY_READS: u32 = 0o644;

/// Sets the mode of the projected tokens. Comes before any container is added, since each has a say.
pub(super) fn apply(spec: &mut Value, pod_uid: &str) {
    let Some(mode) = mode(spec) else { return };
    let tokens = token_secret(pod_uid);
    each_mut(spec, "volumes/*/projected/sources/*/secret", &mut |secret| {
        if secret["name"] == *tokens {
            each_mut(secret, "items/*", &mut |item| put(item, "mode", mode.into()));
        }
    });
}

/// `None` where a kubelet leaves the mode to the volume.
fn mode(spec: &Value) -> Option<u32> {
    if spec["securityContext"]["fsGroup"].is_number() {
        return Some(OWNER_ONLY);
    }
    sole_user(spec).map(|user| if user == 0 { OWNER_ONLY } else { EVERYBODY_READS })
}

/// The user that the spec gives every container, if it gives all the same.
fn sole_user(spec: &Value) -> Option<i64> {
    let user = |holder: &Value| holder["securityContext"]["runAsUser"].as_i64();
    let containers = items(&spec["initContainers"]).iter().chain(items(&spec["containers"]));
    let mut users = containers.map(|container| user(container).or(user(spec)));
    let first = users.next()??;
    users.all(|other| other == Some(first)).then_some(first)
}

#[cfg(test)]
mod tests {
    use crate::kinds::pod::translate::{Surroundings, desired};
    use crate::translate::Rules;
    use serde_json::{Value, json};

    #[test]
    fn a_tokens_mode_follows_the_pods_users_and_no_other_files_does() {
        let user = |id: u32| json!({"runAsUser": id});
        let none = || Value::Null;
        for (of_pod, of_init, of_app, expected) in [
            (none(), none(), none(), None),
            (user(1000), none(), none(), Some(0o644)),
            (none(), user(1000), user(1000), Some(0o644)),
            (user(1000), user(0), user(0), Some(0o600)),
            (user(1000), user(0), none(), None),
            (none(), none(), user(1000), None),
            (json!({"fsGroup": 0}), none(), none(), Some(0o600)),
            (json!({"fsGroup": 5, "runAsUser": 1000}), none(), none(), Some(0o600)),
        ] {
            let sources =
                json!([{"serviceAccountToken": {"path": "t"}}, {"secret": {"name": "s", "items": [{"key": "k"}]}}]);
            // The subdomain brings a helper container with a user of its own.
            let spec = json!({
                "securityContext": of_pod, "subdomain": "peers", "volumes": [{"projected": {"sources": sources}}],
                "initContainers": [{"securityContext": of_init}], "containers": [{"securityContext": of_app}],
            });
            let pod = json!({"metadata": {"uid": "u"}, "spec": spec});
            let copy = desired(&Rules::example(), &pod, Surroundings::default()).copy;
            let sources = &copy["spec"]["volumes"][0]["projected"]["sources"];
            let modes = [0, 1].map(|index| sources[index]["secret"]["items"][0]["mode"].as_u64());
            assert_eq!(modes, [expected, None], "{spec}");
        }
    }
}
