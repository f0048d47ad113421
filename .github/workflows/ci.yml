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
    name: HAProxy ${{ matrix.haproxy }}, API ${{ matrix.api }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          # This image's `dataplaneapi` is 3.4, and it keeps the v2 API under another name.
          - { haproxy: "2.8", api: "2.9", program: dataplaneapi-v2 }
          - { haproxy: "3.0", api: "3.0", program: dataplaneapi }
          - { haproxy: "3.2", api: "3.2", program: dataplaneapi }
          - { haproxy: "3.4", api: "3.4", program: dataplaneapi }
    env:
      # The bed is forced, so that a missing image fails the job and does not skip its tests.
      HAPROXY_TESTBED: docker
      HAPROXY_IMAGE: haproxytech/haproxy-debian:${{ matrix.haproxy }}
      HAPROXY_IMAGE_API: ${{ matrix.program }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: cargo xtask test --expect-api ${{ matrix.api }}
