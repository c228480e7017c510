//! Which clamps are in force: those of the configuration, and the changes made to them at run time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Access, ClampRule, Scope};
use crate::glob::Glob;

/// The changes made at run time, as they are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrides {
    /// Each replaces a configured rule with the same glob and scope.
    set: Vec<ClampRule>,
    /// Configured rules that were lifted. They are kept whole, so that editing one in the file brings it back.
    lifted: Vec<ClampRule>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there are already {} clamps; remove one with PROXY UNCLAMP", ClampRule::MAX)]
pub struct TooManyRules;

impl Overrides {
    /// Nothing stored is no change.
    pub fn decode(stored: &[u8]) -> serde_json::Result<Self> {
        if stored.is_empty() { Ok(Self::default()) } else { serde_json::from_slice(stored) }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("strings and numbers always serialise")
    }

    pub fn clamp(&mut self, rule: ClampRule) -> Result<(), TooManyRules> {
        self.set.retain(|other| (&other.glob, other.scope) != (&rule.glob, rule.scope));
        if self.set.len() >= ClampRule::MAX {
            return Err(TooManyRules);
        }
        self.set.push(rule);
        Ok(())
    }

    /// Lifts the rules with this glob, of one scope or of all. Returns whether any was in force.
    pub fn unclamp(&mut self, glob: &str, scope: Option<Scope>, configured: &[ClampRule]) -> bool {
        let named = |rule: &ClampRule| rule.glob == glob && scope.is_none_or(|scope| scope == rule.scope);
        let found = self.over(configured).any(|(rule, _)| named(rule));
        if found {
            self.set.retain(|rule| !named(rule));
            self.lifted.retain(|rule| !named(rule) && configured.contains(rule));
            self.lifted.extend(configured.iter().filter(|rule| named(rule)).cloned());
        }
        found
    }

    fn over<'a>(&'a self, configured: &'a [ClampRule]) -> impl Iterator<Item = (&'a ClampRule, Source)> {
        let configured =
            configured.iter().filter(|rule| !self.lifted.contains(rule)).map(|rule| (rule, Source::Config));
        let all = configured.chain(self.set.iter().map(|rule| (rule, Source::Runtime)));
        all.map(|entry| ((&entry.0.glob, entry.0.scope), entry)).collect::<BTreeMap<_, _>>().into_values()
    }
}

/// Where a rule was set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Config,
    Runtime,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Source::Config => "config",
            Source::Runtime => "runtime",
        }
    }
}

#[derive(Clone)]
pub struct Rules {
    rules: Vec<(Glob, ClampRule, Source)>,
    scopes: usize,
}

impl Rules {
    pub fn new(configured: &[ClampRule], overrides: &Overrides) -> Rules {
        let compile = |(rule, source): (&ClampRule, _)| (Glob::new(rule.glob.as_bytes()), rule.clone(), source);
        let rules: Vec<_> = overrides.over(configured).map(compile).collect();
        let scopes = rules.iter().map(|(_, rule, _)| rule.scope).collect::<BTreeSet<_>>().len();
        Rules { rules, scopes }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// How many different scopes the rules have.
    pub fn scopes(&self) -> usize {
        self.scopes
    }

    pub fn list(&self) -> Vec<(ClampRule, Source)> {
        self.rules.iter().map(|(_, rule, source)| (rule.clone(), *source)).collect()
    }

    /// Whether any rule matches the key.
    pub fn covers(&self, key: &[u8]) -> bool {
        self.rules.iter().any(|(glob, ..)| glob.matches(key))
    }

    /// The strictest matching rule for all commands, and the strictest for this kind of access.
    pub fn limits(&self, key: &[u8], access: Access) -> [Option<&ClampRule>; 2] {
        let mut limits: [Option<&ClampRule>; 2] = [None; 2];
        for (glob, rule, _) in &self.rules {
            let strictest = match (rule.scope, access) {
                (Scope::All, _) => &mut limits[0],
                (Scope::Reads, Access::Read) | (Scope::Writes, Access::Write) => &mut limits[1],
                _ => continue,
            };
            if strictest.is_none_or(|other| rule.per_second < other.per_second) && glob.matches(key) {
                *strictest = Some(rule);
            }
        }
        limits
    }
}
