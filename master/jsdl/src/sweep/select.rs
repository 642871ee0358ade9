//! Finds the elements that an XPath's steps lead to.

use topcluster_xml::Element;

use super::xpath::{Predicate, Step};
use crate::limits::MAX_MATCH_VISITS;

/// The tree in document order. Node 0 is the document, above the root element.
pub(super) struct Index<'a> {
    nodes: Vec<Node<'a>>,
    visits_left: usize,
}

struct Node<'a> {
    element: &'a Element,
    parent: usize,
    children: Vec<usize>,
    /// The first node that is not below this one.
    end: usize,
}

impl<'a> Index<'a> {
    pub(super) fn of(root: &'a Element) -> Self {
        let document = Node { element: root, parent: 0, children: Vec::new(), end: 0 };
        let mut index = Self { nodes: vec![document], visits_left: MAX_MATCH_VISITS };
        index.add(root, 0);
        index.nodes[0].end = index.nodes.len();
        index
    }

    fn add(&mut self, element: &'a Element, parent: usize) {
        let id = self.nodes.len();
        self.nodes[parent].children.push(id);
        self.nodes.push(Node { element, parent, children: Vec::new(), end: 0 });
        for child in &element.children {
            self.add(child, id);
        }
        self.nodes[id].end = self.nodes.len();
    }

    pub(super) fn element(&self, id: usize) -> &'a Element {
        self.nodes[id].element
    }

    /// Which child to take at each level from the root element down.
    pub(super) fn route(&self, mut id: usize) -> Vec<usize> {
        let mut route = Vec::new();
        while let parent @ 1.. = self.nodes[id].parent {
            route.push(self.nodes[parent].children.partition_point(|sibling| *sibling < id));
            id = parent;
        }
        route.reverse();
        route
    }

    /// Returns the matches in document order, or `None` if they take too much work.
    pub(super) fn select(&mut self, steps: &[Step]) -> Option<Vec<usize>> {
        let mut selected = vec![0];
        for step in steps {
            let parents = if step.any_depth { self.with_descendants(&selected) } else { selected };
            selected = Vec::new();
            for parent in parents {
                selected.extend(self.children(parent, step)?);
            }
            selected.sort_unstable();
        }
        Some(selected)
    }

    fn with_descendants(&self, ids: &[usize]) -> Vec<usize> {
        let mut all: Vec<usize> = Vec::new();
        for &id in ids {
            if all.last().is_none_or(|last| *last < id) {
                all.extend(id..self.nodes[id].end);
            }
        }
        all
    }

    fn children(&mut self, parent: usize, step: &Step) -> Option<Vec<usize>> {
        let mut found = self.nodes[parent].children.clone();
        self.spend(found.len() + 1)?;
        found.retain(|id| step.name.is_none_or(|name| self.element(*id).name == name));
        for predicate in &step.predicates {
            let breadth = |element: &Element| 1 + element.children.len() + element.attributes.len();
            self.spend(1 + found.iter().map(|id| breadth(self.element(*id))).sum::<usize>())?;
            let (last, mut position) = (found.len(), 0);
            found.retain(|id| {
                position += 1;
                let element = self.element(*id);
                match *predicate {
                    Predicate::Position(wanted) => position == wanted,
                    Predicate::Last => position == last,
                    Predicate::AttributeIs(name, value) => element.attribute(name) == Some(value),
                    Predicate::ChildIs(name, text) => element
                        .children
                        .iter()
                        .any(|child| child.name == name && child.text == text),
                }
            });
        }
        Some(found)
    }

    fn spend(&mut self, visits: usize) -> Option<()> {
        self.visits_left = self.visits_left.checked_sub(visits)?;
        Some(())
    }
}
