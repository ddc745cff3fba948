//! The one part of the state files that only a running kubelet keeps alive, and that
//! tests/tests/faults/state.rs therefore cannot follow through the binary.

use nodekeeper_core::cert::loaded::LoadedCert;
use serde_json::Value;

#[test]
fn the_record_of_what_kubelet_holds_is_opened_whole() {
    let text = include_str!("../../../tests/tests/faults/format-1/certificate.json");
    let old = serde_json::from_str::<Value>(text).unwrap()["data"]["held"].take();
    let new =
        serde_json::to_value(serde_json::from_value::<LoadedCert>(old.clone()).unwrap()).unwrap();
    for (field, value) in old.as_object().unwrap() {
        assert_eq!(new.get(field), Some(value), "{field}");
    }
}
