//! Drives the real CLI against a real HAProxy. `HAPROXY_TEST_CLI` chooses the CLI, and
//! `HAPROXY_TESTBED` the bed.

mod bad_input;
mod configuration;
mod connection;
mod declared;
mod draining;
mod every_field;
mod everyday;
mod examples;
mod export;
mod faults;
mod file_check;
mod fleet;
mod hand_written;
mod health;
mod install;
mod legacy;
mod lifecycle;
mod lines_as_text;
mod live;
mod main_job;
mod ownership;
mod plan;
mod pool;
mod query;
mod recovery;
mod reloads;
mod rules;
mod running;
mod sections;
mod slots;
mod states;
mod storage;
mod support;
mod unknowns;
