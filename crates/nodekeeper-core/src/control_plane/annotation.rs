//! Changes a static pod's manifest so that kubelet replaces the pod.

use std::path::Path;

use serde_json::Value;

use super::component::Component;
use super::manifest::{Container, StaticPod};
use super::rotation::SIGNING_FLAG;
use super::settings::Settings;
use crate::node::yaml;
use crate::{Fingerprint, Secret, text};

/// This annotation holds the fingerprint of the certificate that the pod was last restarted for.
pub(super) const ANNOTATION: &str = "nodekeeper/client-certificate";
/// Follows the fingerprint at every other restart for one certificate, so that the manifest changes.
const AGAIN: &str = " again";

/// The certificate that an annotation with this `value` is for.
pub(super) fn certificate_in(value: &str) -> Fingerprint {
    value.trim_end_matches(AGAIN).into()
}

/// The same manifest, annotated with `fingerprint`. Kubelet replaces a pod whose manifest has changed,
/// and the manifest is never absent meanwhile. `None` if it cannot be written back.
pub fn annotated(bytes: &[u8], fingerprint: &Fingerprint) -> Option<Secret> {
    let mut pod = yaml::read(bytes).ok()?.value;
    let metadata = pod.get_mut("metadata")?.as_object_mut()?;
    let annotations = metadata.entry("annotations").or_insert(Value::Null);
    if annotations.is_null() {
        *annotations = Value::Object(Default::default());
    }
    let mut value = fingerprint.to_string();
    if annotations.get(ANNOTATION).is_some_and(|old| *old == value) {
        value += AGAIN;
    }
    annotations.as_object_mut()?.insert(ANNOTATION.into(), value.as_str().into());

    // Kubelet would take YAML in its place, but the operator's tools may not.
    if serde_json::from_slice::<Value>(bytes).is_ok() {
        return Some(Secret::new(format!("{pod:#}\n")));
    }
    // An edit of the text keeps the operator's comments, so it is used if it gives the same pod.
    if let Some(edited) = with_annotation_line(bytes, &value)
        && yaml::read(edited.expose()).is_ok_and(|read| read.value == pod)
    {
        return Some(edited);
    }
    yaml::write(&pod)
}

/// The same manifest, with the controller manager's signing file changed to the one beside it that
/// is called `file_name`. `None` if that cannot be done by an edit of that one value.
pub fn signing_from(bytes: &[u8], file_name: &Path) -> Option<Secret> {
    let old = signing_file_in(bytes)?;
    let new = Path::new(&old).with_file_name(file_name);
    let new = new.to_str()?;
    let text = text::decode(bytes).ok()?;
    // The flag may also stand in a comment, or twice.
    for (start, _) in text.match_indices(SIGNING_FLAG) {
        let (before, rest) = text.split_at(start);
        let edited = before.to_owned() + &rest.replacen(&old, new, 1);
        if signing_file_in(edited.as_bytes()).is_some_and(|found| found == new) {
            return Some(Secret::new(edited));
        }
    }
    None
}

fn signing_file_in(manifest: &[u8]) -> Option<String> {
    let pod = StaticPod::parse(Path::new(""), manifest).ok()?;
    let is_it = |one: &&Container| one.component == Some(Component::ControllerManager);
    Some(Settings::of(pod.containers.iter().find(is_it)?).value(SIGNING_FLAG)?.to_owned())
}

/// Puts the annotation into the text of a manifest that is indented as kubeadm's are.
fn with_annotation_line(bytes: &[u8], value: &str) -> Option<Secret> {
    let text = text::decode(bytes).ok()?;
    let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
    lines.retain(|line| !line.trim_start().starts_with(ANNOTATION));
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let heading = format!("  annotations:{end}");
    let annotation = format!("    {ANNOTATION}: \"{value}\"{end}");
    if let Some(index) = index_of_line(&lines, "  annotations:") {
        lines.insert(index + 1, &annotation);
    } else {
        let index = index_of_line(&lines, "metadata:")?;
        lines.insert(index + 1, &heading);
        lines.insert(index + 2, &annotation);
    }
    Some(Secret::new(lines.concat()))
}

fn index_of_line(lines: &[&str], wanted: &str) -> Option<usize> {
    lines.iter().position(|line| line.trim_end() == wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = "\
kind: Pod
metadata:
  name: kube-scheduler # ours
spec:
  containers:
  - command: [kube-scheduler, --kubeconfig=/conf/s.conf]
";

    #[test]
    fn an_annotation_changes_nothing_else_and_replaces_the_last_one() {
        let first = annotated(MANIFEST.as_bytes(), &"1".into()).unwrap();
        let second = annotated(first.expose(), &"2".into()).unwrap();
        let added = format!("metadata:\n  annotations:\n    {ANNOTATION}: \"2\"\n");
        assert_eq!(second.expose(), MANIFEST.replace("metadata:\n", &added).as_bytes());

        let again = annotated(second.expose(), &"2".into()).unwrap();
        assert_ne!(again, second);
        let pod = StaticPod::parse("m".as_ref(), again.expose()).unwrap();
        assert_eq!(pod.restarted_for, Some("2".into()));
    }

    #[test]
    fn only_the_signing_flag_that_counts_is_pointed_at_another_file() {
        let manifest = "\
# --cluster-signing-cert-file was /pki/ca.crt
spec:
  containers:
  - command: [kube-controller-manager, --client-ca-file=/pki/ca.crt,
      --cluster-signing-cert-file, /pki/ca.crt, --root-ca-file=/pki/ca.crt]
";
        let edited = signing_from(manifest.as_bytes(), "other.crt".as_ref()).unwrap();
        let expected = manifest.replace("file, /pki/ca.crt", "file, /pki/other.crt");
        assert_eq!(edited.expose(), expected.as_bytes());
        assert_eq!(signing_from(MANIFEST.as_bytes(), "other.crt".as_ref()), None);
    }

    #[test]
    fn json_stays_json_and_crlf_stays_crlf() {
        let plain = annotated(MANIFEST.as_bytes(), &"1".into()).unwrap();
        let crlf = annotated(MANIFEST.replace('\n', "\r\n").as_bytes(), &"1".into()).unwrap();
        assert_eq!(
            crlf.expose(),
            text::decode_lossy(plain.expose()).replace('\n', "\r\n").as_bytes()
        );

        let json = yaml::read(MANIFEST.as_bytes()).unwrap().value.to_string();
        let json = annotated(json.as_bytes(), &"1".into()).unwrap();
        let pod: Value = serde_json::from_slice(json.expose()).unwrap();
        assert_eq!(pod, yaml::read(plain.expose()).unwrap().value);
    }

    #[test]
    fn a_manifest_in_another_layout_is_written_anew() {
        let flow = "metadata: {name: s}\nspec: {containers: [{command: [kube-scheduler]}]}\n";
        let new = annotated(flow.as_bytes(), &"1".into()).unwrap();
        let parse = |bytes| StaticPod::parse("m".as_ref(), bytes).unwrap();
        let expected = StaticPod { restarted_for: Some("1".into()), ..parse(flow.as_bytes()) };
        assert_eq!(parse(new.expose()), expected);
        assert_eq!(annotated(b"- not a pod", &"1".into()), None);
    }
}
