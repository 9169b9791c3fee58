//! An object's JSON text, which a cache holds packed.

use lz4_flex::block::{compress_with_dict, decompress_with_dict};
use std::borrow::Cow;

/// Anything longer is mostly the tenant's own bulk, and each look at its metadata would unpack all of that.
const LONGEST_PACKED: usize = 32 << 10;

/// What most pods, copies and Events spell out. Nothing is stored with it, so it may change at any time.
const COMMON: &str = include_str!("common_text.txt");

#[derive(Clone)]
pub enum Text {
    Plain(Box<str>),
    Packed { bytes: Box<[u8]>, length: u32 },
}

impl Text {
    pub fn pack(&mut self) {
        if let Self::Plain(text) = self
            && text.len() <= LONGEST_PACKED
        {
            // A fresh allocation of the exact size: shrinking in place would fragment the heap.
            let bytes = compress_with_dict(text.as_bytes(), COMMON.as_bytes()).as_slice().into();
            *self = Self::Packed { bytes, length: text.len() as u32 };
        }
    }

    pub fn get(&self) -> Cow<'_, str> {
        match self {
            Self::Plain(text) => Cow::Borrowed(text),
            Self::Packed { bytes, length } => {
                let unpacked = decompress_with_dict(bytes, *length as usize, COMMON.as_bytes());
                unpacked.ok().and_then(|bytes| String::from_utf8(bytes).ok()).expect("what was packed unpacks").into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn packing_changes_no_text(parts in prop::collection::vec((0..COMMON.len(), 0..900usize, "\\PC{0,20}"), 0..90)) {
            let part = |(start, length, own): (usize, usize, String)| own + &COMMON[start..COMMON.len().min(start + length)];
            let whole = String::from_iter(parts.into_iter().map(part));
            let mut text = Text::Plain(whole.as_str().into());
            text.pack();
            prop_assert_eq!(matches!(text, Text::Packed { .. }), whole.len() <= LONGEST_PACKED);
            prop_assert_eq!(text.get(), whole);
        }
    }
}
