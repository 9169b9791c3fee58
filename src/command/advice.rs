//! Advice for a syncer of the chart's, whose operator sets values and no flags.

use super::flags::Flags;
use crate::api::kubeconfig::Side;
use crate::terminal::Error;
use crate::translate::names::TenantName;
use crate::translate::pairing::Fix;
use heck::ToLowerCamelCase;

/// `error`, with advice that the operator of a syncer with these flags can follow.
pub fn fitted(flags: &Flags, error: Error) -> Error {
    match flags.charts_tenant().and_then(|tenant| for_chart(tenant, &error)) {
        Some(message) => Error::Refused(message),
        None => error,
    }
}

fn for_chart(tenant: &TenantName, error: &Error) -> Option<String> {
    const SECRET: &str = "the Secret of kubeconfigSecret.name";
    Some(match error {
        Error::WrongPairing(mismatch) => {
            let fix = match mismatch.fix {
                Fix::OtherTenant => format!(
                    "If the tenant's store was lost, restore a backup: `syncer restore {tenant} --from FILE --yes`. \
                     Or go on with the new store, which ends the pods that it lacks: `syncer adopt {tenant} --yes` keeps \
                     the data of the old claims, and `syncer cleanup {tenant} --delete-claims --yes` deletes it. With a \
                     control plane of your own, first check {SECRET}"
                ),
                Fix::OtherPairing => format!(
                    "To move the tenant here on purpose, see what `syncer move {tenant}` would do. With a control plane \
                     of your own, first check {SECRET}"
                ),
                Fix::FinishMove => format!("Run `syncer move {tenant} --yes`"),
                Fix::Swapped => format!("Check {SECRET}"),
            };
            format!("{}. {fix}", mismatch.cause)
        }
        Error::SameCluster => format!("the tenant's kubeconfig leads to the super cluster. Correct {SECRET}"),
        Error::NoWayToTenant => {
            format!("there is no way to the tenant. With a control plane of your own, correct {SECRET}")
        }
        Error::Access { side: Side::Super, source } => {
            format!("{source}. Apply the chart again. `syncer check {tenant}` lists the rights that are missing")
        }
        Error::Access { side: Side::Tenant, source } => format!(
            "{source}. The keeper gives the syncer its credentials and rights: see `kubectl -n {} logs deployment/keeper`. \
             With a control plane of your own, check {SECRET}, and apply the ConfigMap tenant-rights in the tenant",
            tenant.home()
        ),
        Error::Kubeconfig(error) if error.side() == Side::Tenant => format!("{}. Correct {SECRET}", error.problem()),
        Error::Flag { flag, problem } => {
            let name = flag.split(' ').next()?.strip_prefix("--")?;
            let value = match name {
                "advertise-service" | "namespace-role" => {
                    return Some(format!("{flag}: {problem}. Apply the chart again"));
                }
                "namespace-template" => "namespaceTemplate and extraTemplate".into(),
                _ => format!("flags.{}", name.to_lower_camel_case()),
            };
            format!("{flag}: {problem}. In the chart's values, see {value}")
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::cli::Cli;
    use crate::translate::pairing::Pairing;
    use clap::Parser;

    #[test]
    fn a_flag_is_named_as_a_value_that_the_chart_has() {
        let values = include_str!("../../manifests/chart/values.schema.json");
        for (flag, value) in
            [("--kubelet-stats-ca /a", "flags.kubeletStatsCa"), ("--namespace-template", "extraTemplate")]
        {
            let error = Error::Flag { flag: flag.into(), problem: "no".into() };
            assert!(for_chart(&"acme".parse().unwrap(), &error).unwrap().ends_with(value));
            assert!(values.contains(&format!("\"{}\"", value.trim_start_matches("flags."))));
        }
    }

    #[test]
    fn each_command_in_the_advice_on_a_pairing_is_whole() {
        let pairing =
            Pairing { name: "acme".parse().unwrap(), tenant_identity: "a".into(), super_identity: "s".into() };
        let findings =
            [pairing.check_tenant("b"), pairing.check_super("t"), pairing.check_record(&pairing.unfinished_record())];
        for finding in findings {
            let advice = for_chart(&pairing.name, &finding.unwrap_err().into()).unwrap();
            let commands = Vec::from_iter(advice.split('`').skip(1).step_by(2));
            assert!(!commands.is_empty(), "{advice}");
            for command in commands {
                assert!(Cli::try_parse_from(command.split(' ')).is_ok(), "{command}");
            }
        }
    }
}
