//! Sends, receives, waits and collectives.

use topcluster_xml::Element;

use super::checks::check_leaf;
use super::compiler::Compiler;
use super::scope::Kind;
use crate::error::{Cause, Result};
use crate::expression::{Expression, Slot};
use crate::model::{BLOCKING, Collective, Exchange, Operation, Receive, Send};

const MAX_REQUEST_NAMES: usize = 100;

impl Compiler {
    pub(super) fn exchange(&mut self, element: &Element) -> Result<()> {
        let name = element.name.as_str();
        // A receive may repeat the size, as in MPI, but only the sender's size is used.
        let attributes: &[&str] = match name {
            "send" => &["to", "bytes", "tag"],
            "isend" => &["to", "bytes", "tag", "request"],
            "recv" => &["from", "bytes", "tag", "source-into", "tag-into"],
            "irecv" => &["from", "bytes", "tag", "request"],
            _ => &["to", "from", "bytes", "tag"],
        };
        check_leaf(element, attributes)?;
        let send = name.contains("send").then(|| self.send(element)).transpose()?;
        let receive = name.contains("recv").then(|| self.receive(element)).transpose()?;
        let group = if name.starts_with('i') {
            let request = element.attribute("request").unwrap_or_default().trim();
            let next = self.groups.len() + 1;
            *self.groups.entry(request.into()).or_insert(next)
        } else {
            BLOCKING
        };
        if group > MAX_REQUEST_NAMES {
            let cause = Cause::limit("the number of request names", MAX_REQUEST_NAMES);
            return Err(cause.at_element(element));
        }
        self.emit(element, Operation::Exchange(Box::new(Exchange { send, receive, group })));
        Ok(())
    }

    fn send(&mut self, element: &Element) -> Result<Send> {
        Ok(Send {
            to: self.scope.expression(element, "to")?,
            bytes: self.scope.expression(element, "bytes")?,
            tag: self.scope.or_zero(element, "tag")?,
        })
    }

    fn receive(&mut self, element: &Element) -> Result<Receive> {
        let is_any = |name| element.attribute(name).is_some_and(|value| value.trim() == "any");
        let from = (!is_any("from")).then(|| self.scope.expression(element, "from"));
        let tag = (!is_any("tag")).then(|| self.scope.or_zero(element, "tag"));
        Ok(Receive {
            from: from.transpose()?,
            tag: tag.transpose()?,
            source_into: self.capture(element, "source-into")?,
            tag_into: self.capture(element, "tag-into")?,
        })
    }

    /// The variable that `attribute` names, which is defined here if it is new.
    fn capture(&mut self, element: &Element, attribute: &str) -> Result<Option<Slot>> {
        let Some(name) = element.attribute(attribute).map(str::trim) else { return Ok(None) };
        match self.scope.find(name) {
            Ok(_) => self.scope.assignable(element, name).map(Some),
            Err(_) => self.scope.define(element, name, Kind::Variable).map(Some),
        }
    }

    pub(super) fn wait(&mut self, element: &Element) -> Result<()> {
        check_leaf(element, &["request"])?;
        let group = element.attribute("request").map(str::trim).map(|name| {
            self.groups.get(name).copied().ok_or_else(|| {
                let known = self.groups.keys().map(String::as_str);
                Cause::unknown("earlier request", name, known).at_element(element)
            })
        });
        self.emit(element, Operation::Wait(group.transpose()?));
        Ok(())
    }

    pub(super) fn collective(&mut self, element: &Element, kind: Collective) -> Result<()> {
        use Collective::{Allgather, Allreduce, Alltoall, Barrier};
        let attributes: &[&str] = match kind {
            Barrier => &[],
            Allreduce | Allgather | Alltoall => &["bytes"],
            _ => &["bytes", "root"],
        };
        check_leaf(element, attributes)?;
        let bytes = match kind {
            Barrier => Expression::Number(0.0),
            _ => self.scope.expression(element, "bytes")?,
        };
        let root = self.scope.or_zero(element, "root")?;
        self.emit(element, Operation::Collective { kind, root, bytes });
        Ok(())
    }
}
