//! One scrape's figures, in Prometheus's text format.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::frontend::Tally;
use crate::text::printable;

/// The counters live in the workers, so each scrape fills a new sheet from their sums.
#[derive(Debug, Default)]
pub struct Sheet(Vec<Family>);

#[derive(Debug)]
pub struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Vec<(&'static str, String)>, Figure)>,
}

#[derive(Debug)]
pub enum Figure {
    Whole(u64),
    Real(f64),
    Latencies(Box<Tally>),
}

impl Sheet {
    /// The encoder appends `_total` to the name.
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Counter)
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Gauge)
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Histogram)
    }

    pub fn into_text(self) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }

    fn family(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Family {
        self.0.push_mut(Family { name, help, kind, series: Vec::new() })
    }
}

impl Family {
    pub fn set(&mut self, figure: impl Into<Figure>) {
        self.with(&[], figure);
    }

    pub fn with(&mut self, labels: &[(&'static str, &str)], figure: impl Into<Figure>) {
        let labels = labels.iter().map(|&(name, value)| (name, printable(value.as_bytes()))).collect();
        self.series.push((labels, figure.into()));
    }

    /// A series for each value of one label.
    pub fn by(&mut self, label: &'static str, series: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Figure>)>) {
        series.into_iter().for_each(|(value, figure)| self.with(&[(label, value.as_ref())], figure));
    }
}

impl Collector for Sheet {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in &self.0 {
            let mut encoder = encoder.encode_descriptor(family.name, family.help, None, family.kind)?;
            // The value is written alike for a counter and a gauge.
            for (labels, figure) in &family.series {
                let mut encoder = encoder.encode_family(labels)?;
                match figure {
                    Figure::Whole(value) => encoder.encode_gauge(value)?,
                    Figure::Real(value) => encoder.encode_gauge(value)?,
                    Figure::Latencies(tally) => {
                        // The last bucket has no bound, and the encoder derives it from the count.
                        let bucket = |index: usize| (Tally::bound(index) as f64 / 1e6, tally.buckets[index]);
                        let buckets: [_; Tally::BUCKETS - 1] = std::array::from_fn(bucket);
                        let seconds = tally.micros as f64 / 1e6;
                        encoder.encode_histogram::<NoLabelSet>(seconds, tally.requests(), &buckets, None)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl From<u64> for Figure {
    fn from(value: u64) -> Self {
        Self::Whole(value)
    }
}

impl From<usize> for Figure {
    fn from(value: usize) -> Self {
        Self::Whole(value as u64)
    }
}

impl From<bool> for Figure {
    fn from(value: bool) -> Self {
        Self::Whole(value.into())
    }
}

impl From<f64> for Figure {
    fn from(value: f64) -> Self {
        Self::Real(value)
    }
}

impl From<&Tally> for Figure {
    fn from(tally: &Tally) -> Self {
        Self::Latencies(Box::new(tally.clone()))
    }
}
