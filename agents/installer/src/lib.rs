//! Carries out instantiated ADDL on one node.
