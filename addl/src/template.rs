//! One application's template, resolved and ready to be instantiated.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use crate::bundle::Bundle;
use crate::digest::fingerprint;
use crate::document::{Kind, SOFTWARE, Statement, action_name};
use crate::error::{At, Cause, Error};
use crate::expand::Scope;
use crate::instantiate::{PER_JOB, Part, Walk};
use crate::location::rank_of;
use crate::merge::Definitions;
use crate::plan::{EnvChange, Operation, Plan, Step};
use crate::platform::Platform;
use crate::version::{Requirement, is_name};

/// A resolved template, which is cheap to clone.
#[derive(Clone, Debug)]
pub struct Template(Arc<Resolved>);

#[derive(Debug)]
struct Resolved {
    bundle: Bundle,
    definitions: Definitions,
    software: BTreeMap<&'static str, String>,
    requires: Vec<Requirement>,
    fingerprint: String,
}

/// An author's run of one action on one machine, without a cluster.
#[derive(Clone, Debug)]
pub struct Trial {
    pub platform: Platform,
    pub prefix: PathBuf,
    /// A node's name (it is the first node), a role or a rank. The default is the first node.
    pub node: Option<String>,
    /// The values of `--set`. `prefix.NAME` says where a required application is.
    pub values: BTreeMap<String, String>,
}

impl Trial {
    /// In a prefix, the file that tells later trials what its application exports.
    pub const EXPORTS: &str = ".addl-exports";
}

impl Template {
    pub fn resolve(bundle: &Bundle) -> Result<Self, Error> {
        let definitions = bundle.definitions()?;
        let scope = Scope::new(&definitions.properties);
        let (mut software, mut requires) = (BTreeMap::new(), Vec::new());
        for key in SOFTWARE {
            let Some(entry) = definitions.properties.get(&format!("software.{key}")) else {
                continue;
            };
            let at = &entry.item.at;
            let value = scope.text(&entry.item.value, at)?.trim().to_owned();
            match *key {
                "name" | "version" if !is_name(&value) || value == "modulefiles" => {
                    return Err(at.invalid(format!(
                        "`{value}` cannot be a {key}: use a letter or digit, then those and . _ - +"
                    )));
                }
                "size" if value.parse::<u64>().is_err() => {
                    return Err(
                        at.invalid(format!("the size is a whole number of MiB, unlike `{value}`"))
                    );
                }
                "require" => {
                    requires = Requirement::parse_list(&value).map_err(|cause| at.error(cause))?
                }
                _ => {}
            }
            software.insert(*key, value);
        }
        let fingerprint = fingerprint(&definitions, bundle);
        let bundle = bundle.clone();
        Ok(Self(Arc::new(Resolved { bundle, definitions, software, requires, fingerprint })))
    }

    fn software(&self, key: &str) -> Option<&str> {
        self.0.software.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn name(&self) -> &str {
        self.software("name").unwrap_or("unnamed")
    }

    pub fn version(&self) -> &str {
        self.software("version").unwrap_or("0")
    }

    pub fn description(&self) -> &str {
        self.software("description").unwrap_or_default()
    }

    pub fn requires(&self) -> &[Requirement] {
        &self.0.requires
    }

    /// The executable of a job that names the application and no executable.
    pub fn default_command(&self) -> Option<&str> {
        self.software("command")
    }

    /// The application's MetaPL model, unparsed: its file's name and contents.
    pub fn model(&self) -> Option<(&str, &[u8])> {
        self.0.bundle.model.as_ref().map(|model| (model.name.as_str(), model.bytes.as_slice()))
    }

    /// The name and text of the template's document, and then of each that it links to.
    pub fn documents(&self) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        self.0.bundle.texts()
    }

    /// The disk space that the author expects an installation to take.
    pub fn size_mib(&self) -> Option<u64> {
        self.software("size")?.parse().ok()
    }

    pub fn actions(&self) -> impl Iterator<Item = &str> {
        self.0.definitions.actions.keys().map(String::as_str)
    }

    /// Whether the result may depend on the CPU that it was built on: true if some `<run>` step is
    /// not repeated on every node.
    pub fn compiles(&self) -> bool {
        let scope = Scope::new(&self.0.definitions.properties);
        self.walk(&scope, Path::new(""), None).outline("deploy").is_ok_and(|outline| {
            let mut steps = outline.part(Part::BeforeCut).iter();
            steps.any(|step| step.statement.kind == Kind::Run && !step.root && !step.outside)
        })
    }

    pub fn supports(&self, platform: &Platform) -> bool {
        platform.matches(self.software("os"), self.software("architecture"))
            && !self.any_step(platform, |statement, _| statement.kind == Kind::Unsupported)
    }

    pub fn needs_root(&self, platform: &Platform) -> bool {
        self.any_step(platform, |_, root| root)
    }

    fn any_step(&self, platform: &Platform, test: fn(&Statement, bool) -> bool) -> bool {
        let scope = Scope::new(&self.0.definitions.properties);
        let walk = self.walk(&scope, Path::new(""), Some(platform));
        let outlines = ["deploy", "verify", "undeploy"].into_iter().flat_map(|a| walk.outline(a));
        outlines.flat_map(|outline| outline.steps).any(|step| test(step.statement, step.root))
    }

    /// Instantiates every action on every branch, with stand-ins for what only a node or a job knows.
    pub fn check(&self) -> Result<(), Error> {
        let prefix = Path::new("/prefix");
        let mut scope =
            self.scope(prefix, &Platform { os: "os".into(), architecture: "cpu".into() });
        for requirement in self.requires() {
            scope.define(&format!("prefix.{}", requirement.name()), ["/required"]);
        }
        let walk = self.walk(&scope, prefix, None);
        for action in ["deploy", "verify", "undeploy"] {
            walk.instantiate(action, Part::BeforeCut)?;
        }
        define_node(&mut scope, &["node".to_owned()], 0);
        scope.any_job = true;
        let walk = self.walk(&scope, prefix, None);
        self.actions().try_for_each(|action| walk.instantiate(action, Part::Whole).map(drop))
    }

    /// Whether this is a whole application, as opposed to a library or a node's profile.
    pub fn is_application(&self) -> bool {
        self.software("name").is_some()
            && self.software("version").is_some()
            && self.actions().any(|action| action == "deploy")
    }

    /// Runs `check`, and then the checks of a site's repository: the template needs a name, a
    /// version and a `deploy` action, and its steps must be able to run in a cluster.
    pub fn check_deployable(&self) -> Result<(), Error> {
        self.check()?;
        let definitions = &self.0.definitions;
        if self.software("name").is_none() || self.software("version").is_none() {
            let message =
                "a template needs a name and a version: <top name=\"...\" version=\"...\">";
            return Err(definitions.at.invalid(message));
        }
        definitions.action("deploy", &definitions.at)?;
        let scope = Scope::new(&definitions.properties);
        let walk = self.walk(&scope, Path::new(""), None);
        for action in ["verify", "undeploy"] {
            if let Some((_, at)) = walk.outline(action)?.cut {
                return Err(at.invalid(format!(
                    "`{action}` runs on one node, outside any job, so it takes no location or barrier"
                )));
            }
        }
        for (action, part) in PER_JOB {
            for step in walk.outline(action)?.part(part) {
                let at = &step.statement.at;
                if step.root {
                    return Err(
                        at.invalid("this step runs for each job as its owner, never as root")
                    );
                }
                if action == "stop" && step.statement.kind == Kind::Barrier {
                    return Err(at.invalid(
                        "`stop` runs even if other nodes have failed, so it takes no barrier",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Plans all of `action` for one machine, in the environment that `deploy` exports.
    pub fn plan(&self, action: &str, trial: &Trial) -> Result<Plan, Error> {
        let (action, top) = (action_name(action), &self.0.definitions.at);
        self.0.definitions.action(&action, top)?;
        self.plan_if_defined(&action, trial)
    }

    /// The variables that a job would get from this trial's installation and its dependencies.
    pub fn exports(&self, trial: &Trial) -> Result<Vec<EnvChange>, Error> {
        Ok(self.plan_if_defined("", trial)?.environment)
    }

    fn plan_if_defined(&self, action: &str, trial: &Trial) -> Result<Plan, Error> {
        self.refuse_unsupported(&trial.platform)?;
        let absolute = |path: &Path| {
            let refusal = |error| self.at().invalid(format!("cannot use the prefix: {error}"));
            std::path::absolute(path).map_err(refusal)
        };
        let prefix = absolute(&trial.prefix)?;
        let mut plan = Plan { title: self.title(action), ..Plan::default() };
        let mut scope = self.scope(&prefix, &trial.platform);
        scope.admit(&trial.values);
        for requirement in self.requires() {
            let property = format!("prefix.{}", requirement.name());
            if let Some(directory) = trial.values.get(&property) {
                let directory = absolute(Path::new(directory))?;
                scope.define(&property, [directory.display()]);
                plan.environment.extend(exports_of(&directory, &trial.platform)?);
            } else {
                plan.notes.push(format!(
                    "{requirement} is required and is not installed by a trial; \
                     unless it is on PATH, give --set {property}=DIR"
                ));
            }
        }
        plan.environment.push(path_change(&prefix));

        let node = trial.node.as_deref().unwrap_or("localhost");
        let rank = rank_of(node).unwrap_or(0).min(u16::MAX.into());
        let name = if rank_of(node).is_some() { "localhost" } else { node };
        define_node(&mut scope, &vec![name.to_owned(); rank as usize + 1], rank);
        let walk = self.walk(&scope, &prefix, Some(&trial.platform));
        let walk = Walk { node: Some((name, rank)), is_trial: true, ..walk };
        if action != "deploy" {
            // A fault in `deploy` is no reason to refuse trying another action.
            let deployed = walk.instantiate("deploy", Part::Whole).unwrap_or_default();
            plan.environment.extend(deployed.exports);
        }
        if !["undeploy", "verify", "stop"].contains(&action) {
            let operation = Operation::MakeDirectory(prefix.clone());
            plan.steps.push(Step { origin: "--prefix".into(), repeated: false, operation });
        }
        plan.steps.extend(walk.instantiate(action, Part::Whole)?.steps);
        Ok(plan)
    }

    pub(crate) fn refuse_unsupported(&self, platform: &Platform) -> Result<(), Error> {
        let limits = [self.software("os"), self.software("architecture")];
        if platform.matches(limits[0], limits[1]) {
            return Ok(());
        }
        let reason = format!("{} is for {}", self.label(), limits.iter().flatten().join(" on "));
        Err(self.at().error(Cause::Unsupported { platform: platform.to_string(), reason }))
    }

    pub(crate) fn scope(&self, prefix: &Path, platform: &Platform) -> Scope<'_> {
        let mut scope = Scope::new(&self.0.definitions.properties);
        scope.define("prefix", [prefix.display()]);
        scope.define("platform.os", [&*platform.os]);
        scope.define("platform.architecture", [&*platform.architecture]);
        scope
    }

    pub(crate) fn walk<'a>(
        &'a self,
        scope: &'a Scope<'a>,
        prefix: &'a Path,
        platform: Option<&'a Platform>,
    ) -> Walk<'a> {
        let Resolved { definitions, bundle, .. } = &*self.0;
        Walk { definitions, bundle, scope, prefix, platform, node: None, is_trial: false }
    }

    pub(crate) fn label(&self) -> String {
        format!("{}/{}", self.name(), self.version())
    }

    pub(crate) fn title(&self, action: &str) -> String {
        match self.software("name") {
            Some(_) => format!("{action} of {}", self.label()),
            None => action.to_owned(),
        }
    }

    pub(crate) fn at(&self) -> &At {
        &self.0.definitions.at
    }

    pub(crate) fn requires_at(&self) -> &At {
        let property = self.0.definitions.properties.get("software.require");
        property.map_or(self.at(), |entry| &entry.item.at)
    }

    pub(crate) fn fingerprint(&self) -> &str {
        &self.0.fingerprint
    }
}

/// The variables of an application that a trial requires. If no trial installed it, it is assumed
/// to be laid out as the build libraries would do it.
fn exports_of(prefix: &Path, platform: &Platform) -> Result<Vec<EnvChange>, Error> {
    let file = prefix.join(Trial::EXPORTS);
    if file.exists() {
        return Ok(vec![EnvChange::Load { file }]);
    }
    let usual =
        Template::resolve(&Bundle::of_text("usual", "<top><import>source</import></top>")?)?;
    let scope = usual.scope(prefix, platform);
    let exported = usual.walk(&scope, prefix, Some(platform)).instantiate("export", Part::Whole)?;
    Ok([vec![path_change(prefix)], exported.exports].concat())
}

pub(crate) fn path_change(prefix: &Path) -> EnvChange {
    EnvChange::Prepend { name: "PATH".into(), value: prefix.join("bin").display().to_string() }
}

pub(crate) fn define_node(scope: &mut Scope<'_>, names: &[String], rank: u32) {
    scope.define("node.name", names.get(rank as usize));
    scope.define("node.rank", [rank]);
    scope.define("nodes", names);
    scope.define("nodes.first", names.first());
    scope.define("nodes.count", [names.len()]);
}
