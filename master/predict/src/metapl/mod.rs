//! Compiles a MetaPL document in one pass. A name must be defined before it is used, which also
//! rules out recursion.

mod checks;
mod compiler;
mod document;
mod messages;
mod scope;
mod statements;
