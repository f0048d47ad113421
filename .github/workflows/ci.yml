name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  CHECKPOINT_DISABLE: "1"
  # The oldest Rust that Cargo.toml allows. A newer clippy would fail commits that have not changed.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      # The next job has the real API.
      HAPROXY_TESTBED: standin
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  images:
    name: HAProxy ${{ matrix.haproxy }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        haproxy: ["2.8", "3.0", "3.2", "3.4"]
    env:
      # Forced, so that a missing image fails the job and does not skip its tests.
      HAPROXY_TESTBED: docker
      HAPROXY_IMAGE: haproxytech/haproxy-debian:${{ matrix.haproxy }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: cargo xtask test
