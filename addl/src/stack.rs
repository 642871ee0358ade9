//! Applications with all that they require, instantiated for a node and for a job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::digest::Hasher;
use crate::error::{At, Error};
use crate::expand::Scope;
use crate::instantiate::{Instance, PER_JOB, Part, Walk};
use crate::plan::{EnvChange, Installation, Plan};
use crate::platform::Platform;
use crate::template::{Template, define_node, path_change};

const SHORT_DIGEST: usize = 12;

#[derive(Clone, Debug)]
pub struct Target {
    pub platform: Platform,
    pub root: PathBuf,
    /// These override properties. They also change the digest, since they make another build.
    pub values: BTreeMap<String, String>,
}

/// A job's nodes, as one of them sees them.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// The names of the nodes, in the order of their ranks.
    pub names: Vec<String>,
    pub rank: u32,
    /// Values such as `job.id`, which reach only the steps that run for each job.
    pub values: BTreeMap<String, String>,
}

/// What one node does around one job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Session {
    pub environment: Vec<EnvChange>,
    /// Dependencies first. Plans without steps are left out.
    pub start: Vec<Plan>,
    /// Dependencies last.
    pub stop: Vec<Plan>,
}

impl Session {
    /// Adds the part of a later application, which starts after these and stops before them.
    pub fn append(&mut self, later: Self) {
        self.environment.extend(later.environment);
        self.start.extend(later.start);
        self.stop.splice(..0, later.stop);
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub template: Template,
    /// The hex digest of the resolved template and of all that it requires.
    pub digest: String,
    /// The indices of the members that this one requires, directly or indirectly.
    below: BTreeSet<usize>,
}

#[derive(Clone, Debug)]
pub struct Stack {
    members: Vec<Member>,
}

impl Stack {
    /// Takes the templates as a catalog has chosen and ordered them.
    pub fn new(dependencies_first: Vec<Template>) -> Self {
        let mut stack = Self { members: Vec::new() };
        for template in dependencies_first {
            let mut hasher = Hasher::default();
            hasher.add(&[template.fingerprint()]);
            let mut below = BTreeSet::new();
            for index in template.requires().iter().filter_map(|wanted| stack.index(wanted.name()))
            {
                hasher.add(&[&stack.members[index].digest]);
                below.extend(stack.members[index].below.iter().chain([&index]));
            }
            stack.members.push(Member { template, digest: hasher.finish(), below });
        }
        stack
    }

    /// Each member comes after all that it requires.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The result is the same on every node of one platform, whatever the node's rank.
    pub fn installation(&self, index: usize, target: &Target) -> Result<Installation, Error> {
        let member = self.member(index)?;
        let template = &member.template;
        let mut environment = Vec::new();
        for &below in &member.below {
            environment.extend(self.exports(&self.members[below], target)?);
        }
        let prefix = member.prefix(target);
        let plan = |action: &str, environment: &[EnvChange]| -> Result<Plan, Error> {
            let steps = self.installed_part(member, action, target)?.steps;
            let (title, environment) = (template.title(action), environment.to_vec());
            Ok(Plan { title, notes: Vec::new(), environment, steps })
        };
        let deploy = plan("deploy", &[&environment[..], &[path_change(&prefix)]].concat())?;
        environment.extend(self.exports(member, target)?);
        Ok(Installation {
            name: template.name().to_owned(),
            version: template.version().to_owned(),
            digest: member.digest_for(target),
            prefix,
            description: template.description().to_owned(),
            deploy,
            verify: plan("verify", &environment)?,
            undeploy: plan("undeploy", &environment)?,
            environment,
        })
    }

    /// Every node's `start` plans have the same number of barriers, whatever its platform.
    pub fn session(&self, target: &Target, cluster: &Cluster) -> Result<Session, Error> {
        let mut session = Session::default();
        for index in 0..self.members.len() {
            session.append(self.member_session(index, target, cluster)?);
        }
        Ok(session)
    }

    /// One member's part of the session.
    pub fn member_session(
        &self,
        index: usize,
        target: &Target,
        cluster: &Cluster,
    ) -> Result<Session, Error> {
        let member = self.member(index)?;
        let mut session =
            Session { environment: self.exports(member, target)?, ..Session::default() };
        let name = cluster.names.get(cluster.rank as usize).map_or("", String::as_str);
        let (template, prefix) = (&member.template, member.prefix(target));
        let mut scope = self.scope(member, target);
        scope.admit(&cluster.values);
        define_node(&mut scope, &cluster.names, cluster.rank);
        let walk = template.walk(&scope, &prefix, Some(&target.platform));
        let walk = Walk { node: Some((name, cluster.rank)), ..walk };
        for (action, part) in PER_JOB {
            let Instance { steps, exports } = walk.instantiate(action, part)?;
            if steps.is_empty() {
                continue;
            }
            let plan = Plan { title: template.title(action), steps, ..Plan::default() };
            if action == "stop" {
                session.stop.push(plan);
            } else {
                session.environment.extend(exports);
                session.start.push(plan);
            }
        }
        Ok(session)
    }

    fn member(&self, index: usize) -> Result<&Member, Error> {
        let missing = || At::file("stack").invalid(format!("there is no member {index}"));
        self.members.get(index).ok_or_else(missing)
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.members.iter().position(|member| member.template.name().eq_ignore_ascii_case(name))
    }

    fn scope<'a>(&self, member: &'a Member, target: &Target) -> Scope<'a> {
        let mut scope = member.template.scope(&member.prefix(target), &target.platform);
        scope.admit(&target.values);
        for wanted in member.template.requires() {
            let found = self.index(wanted.name()).map(|index| self.members[index].prefix(target));
            scope.define(&format!("prefix.{}", wanted.name()), found.iter().map(|p| p.display()));
        }
        scope
    }

    fn installed_part(
        &self,
        member: &Member,
        action: &str,
        target: &Target,
    ) -> Result<Instance, Error> {
        member.template.refuse_unsupported(&target.platform)?;
        let (scope, prefix) = (self.scope(member, target), member.prefix(target));
        let walk = member.template.walk(&scope, &prefix, Some(&target.platform));
        walk.instantiate(action, Part::BeforeCut)
    }

    fn exports(&self, member: &Member, target: &Target) -> Result<Vec<EnvChange>, Error> {
        let mut changes = vec![path_change(&member.prefix(target))];
        changes.extend(self.installed_part(member, "deploy", target)?.exports);
        Ok(changes)
    }
}

impl Member {
    fn digest_for(&self, target: &Target) -> String {
        if target.values.is_empty() {
            return self.digest.clone();
        }
        let mut hasher = Hasher::default();
        hasher.add(&[&self.digest]);
        target.values.iter().for_each(|(name, value)| hasher.add(&[name, value]));
        hasher.finish()
    }

    fn prefix(&self, target: &Target) -> PathBuf {
        let directory =
            format!("{}-{}", self.template.version(), &self.digest_for(target)[..SHORT_DIGEST]);
        target.root.join(self.template.name()).join(directory)
    }
}
