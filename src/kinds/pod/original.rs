//! The tenant's pod, in both its forms.

use crate::api::Object;
use serde_json::Value;
use std::rc::Rc;

pub struct Pod {
    pub object: Rc<Object>,
    pub value: Value,
}
