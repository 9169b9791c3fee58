//! Amounts of resources. `k8s-openapi` keeps them as text, and has no arithmetic.

use super::json::{fields, text};
use serde_json::Value;
use std::collections::BTreeMap;

/// Thousandths, by the resource's name.
pub type Amounts = BTreeMap<String, i128>;

const DECIMAL: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// In thousandths, rounded up as a scheduler does. `None` for what is negative, too large or no quantity.
pub fn parse(quantity: &str) -> Option<i128> {
    let end = quantity.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(quantity.len());
    let (number, suffix) = quantity.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (factor, exponent) = match (1..).zip(BINARY).find(|(_, name)| *name == suffix) {
        Some((power, _)) => (1024_u128.pow(power), 0),
        None => match DECIMAL.iter().find(|(name, _)| *name == suffix) {
            Some((_, exponent)) => (1, *exponent),
            None => (1, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
        },
    };
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(factor)?;
    let exponent = exponent + 3 - i32::try_from(fraction.len()).ok()?;
    let scale = 10_u128.checked_pow(exponent.unsigned_abs())?;
    let thousandths = if exponent < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };
    // Small enough that no sum can overflow.
    i128::try_from(thousandths).ok().filter(|amount| *amount < 1 << 96)
}

pub fn format(thousandths: i128) -> String {
    if thousandths % 1000 == 0 { (thousandths / 1000).to_string() } else { format!("{thousandths}m") }
}

/// As [`format`], with the largest binary suffix that loses nothing.
pub fn format_for_people(thousandths: i128) -> String {
    let units = (1..=6).rev().zip(BINARY.iter().rev()).map(|(power, suffix)| (1000 * 1024_i128.pow(power), suffix));
    let fitting = units.into_iter().find(|(unit, _)| thousandths > 0 && thousandths % unit == 0);
    fitting.map_or_else(|| format(thousandths), |(unit, suffix)| format!("{}{suffix}", thousandths / unit))
}

/// The amounts in a map such as a container's `requests`.
pub fn amounts(list: &Value) -> Amounts {
    fields(list).filter_map(|(name, quantity)| Some((name.clone(), parse(text(quantity))?))).collect()
}

/// Sets each amount of `into` to `combine` of it and the one in `other`.
pub fn combine(into: &mut Amounts, other: &Amounts, combine: fn(i128, i128) -> i128) {
    for (name, amount) in other {
        let known = into.entry(name.clone()).or_default();
        *known = combine(*known, *amount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn every_notation_is_read() {
        for (quantity, thousandths) in [
            ("2", 2000),
            ("250m", 250),
            ("1.5", 1500),
            ("1n", 1),
            ("1500u", 2),
            ("2k", 2_000_000),
            ("1.5Ki", 1_536_000),
            ("1Gi", 1000 << 30),
            ("12e3", 12_000_000),
            ("1E", 10_i128.pow(21)),
        ] {
            assert_eq!(parse(quantity), Some(thousandths), "{quantity}");
        }
        for quantity in ["", "-1", "m", "1x", "1.2.3", "1e99", &"9".repeat(60)] {
            assert_eq!(parse(quantity), None, "{quantity}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_written_is_read_back(thousandths in 0..i128::from(i64::MAX)) {
            prop_assert_eq!(parse(&format(thousandths)), Some(thousandths));
        }
    }
}
