//! Prometheus's text format. Each name gets the prefix `nodekeeper_`.

use std::collections::BTreeMap;
use std::fmt;

use nodekeeper_net::Counters;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub type Labels = Vec<(&'static str, String)>;
type Samples = Vec<(Labels, f64)>;

/// Every metric at one moment: its name, its help and its samples.
#[derive(Debug, Default)]
pub struct Snapshot(Vec<(&'static str, &'static str, Samples)>);

impl Snapshot {
    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        let _ = encode_registry(&mut text, &registry);
        text
    }

    /// The two families of requests, under these names.
    pub fn requests(&mut self, [total, failed]: [&'static str; 2], counters: &Counters) {
        let (mut totals, mut errors) = (BTreeMap::new(), Vec::new());
        for (service, reason, count) in counters.snapshot() {
            *totals.entry(service.as_str()).or_insert(0.0) += count as f64;
            errors.extend(reason.map(|reason| {
                (labels([("service", service.as_str()), ("reason", reason.as_str())]), count as f64)
            }));
        }
        let totals =
            totals.into_iter().map(|(service, count)| (labels([("service", service)]), count));
        self.family(total, "Requests made, by service.", totals);
        self.family(failed, "Requests that failed, by service and reason.", errors);
    }

    pub fn family(
        &mut self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.0.push((name, help, samples.into_iter().collect()));
    }

    pub fn single(&mut self, name: &'static str, help: &'static str, value: Option<f64>) {
        self.family(name, help, value.map(|value| (Labels::new(), value)));
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, help, samples) in self.0.iter().filter(|(.., samples)| !samples.is_empty()) {
            // Samples are all written as gauges, under the full name: that is Prometheus's own
            // text format, which every scraper reads.
            let kind =
                if name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge };
            let name = format!("nodekeeper_{name}");
            let mut metric = encoder.encode_descriptor(&name, help, None, kind)?;
            for (labels, value) in samples {
                match (labels.is_empty(), value.fract() == 0.0) {
                    (true, true) => metric.encode_gauge(&(*value as i64))?,
                    (true, false) => metric.encode_gauge(value)?,
                    (false, _) => metric.encode_family(labels)?.encode_gauge(&(*value as i64))?,
                }
            }
        }
        Ok(())
    }
}

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.to_owned())).into()
}
