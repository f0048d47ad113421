name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  CHECKPOINT_DISABLE: "1"
  RUSTUP_TOOLCHAIN: "1.95"

defaults:
  run:
    shell: bash

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04, native: true }
          # zig is a C compiler with musl for both ARM targets. Ubuntu has none for ARMv6.
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm, native: true, zig: true }
          - { target: arm-unknown-linux-musleabihf, runner: ubuntu-24.04, zig: true }
          - { target: x86_64-apple-darwin, runner: macos-15 }
          - { target: aarch64-apple-darwin, runner: macos-15, native: true }
          - { target: x86_64-pc-windows-msvc, runner: windows-2025, native: true }
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET" --no-self-update
      - if: runner.os == 'Linux' && !matrix.zig
        run: sudo apt-get update && sudo apt-get install --yes musl-tools
      - if: matrix.zig
        run: |
          python3 -m venv "$RUNNER_TEMP/zig"
          "$RUNNER_TEMP/zig/bin/pip" install cargo-zigbuild==0.24.1 ziglang==0.17.1
          echo "$RUNNER_TEMP/zig/bin" >> "$GITHUB_PATH"
      - run: cargo xtask dist --tag "$GITHUB_REF_NAME" --target "$TARGET" ${{ matrix.zig && '--zig' || '' }}
      - if: matrix.native
        uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false
      - if: matrix.native
        name: Install from the zip, and have Terraform start the provider
        working-directory: target
        run: |
          unzip dist/*.zip -d trial
          cd trial
          "./terraform-provider-haproxy_$GITHUB_REF_NAME" install
          printf 'terraform {\nrequired_providers {\nhaproxy = { source = "terraform.local/local/haproxy" }\n}\n}\n' > main.tf
          terraform init
          terraform providers schema -json > schema.json
          grep --quiet haproxy_server schema.json
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: target/dist/*.zip
          if-no-files-found: error

  publish:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # Compiled in a step of its own, so that no build script runs beside the key.
      - run: cargo build --locked --package xtask
      - uses: actions/download-artifact@v5
        with:
          path: target/dist
          merge-multiple: true
      - name: Sum and sign
        env:
          GPG_PRIVATE_KEY: ${{ secrets.GPG_PRIVATE_KEY }}
          GPG_PASSPHRASE: ${{ secrets.GPG_PASSPHRASE }}
        run: |
          gpg --batch --import <<< "$GPG_PRIVATE_KEY"
          key=$(gpg --list-secret-keys --with-colons | awk -F: '$1 == "fpr" && !seen++ { print $10 }')
          target/debug/xtask dist --tag "$GITHUB_REF_NAME" --no-build --key "$key"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          options=(--verify-tag --notes "See CHANGELOG.md.")
          if [[ $GITHUB_REF_NAME == *-* ]]; then options+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${options[@]}" target/dist/*
