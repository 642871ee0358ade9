//! XML read into a tree that remembers lines and columns.
