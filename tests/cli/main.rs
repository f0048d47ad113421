//! Drives the real CLI against a real HAProxy. `HAPROXY_TEST_CLI` chooses the CLI, and `HAPROXY_TESTBED` the bed.

mod bad_input;
mod connection;
mod draining;
mod faults;
mod fields;
mod hand_written;
mod health;
mod lifecycle;
mod main_job;
mod ownership;
mod pool;
mod reloads;
mod storage;
mod support;
