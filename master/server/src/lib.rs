//! The master: API, store and the loop that drives the engine.
