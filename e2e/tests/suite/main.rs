//! The end-to-end suite: one binary, so that there is one link and one shared tenant. A module for each topic.

mod harness;
