//! The pure stage, on Services and Nodes alone.
