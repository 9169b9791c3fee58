name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: GOBIN=$HOME/.cargo/bin go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
      - run: .ci/run --lint

  unit:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked
      - run: hack/model

  # Hosted runners have cgroup v2, where the lab's kubelet cannot run. They come with Docker, kind and kubectl.
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: hack/kind
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs
          path: target/e2e/logs

  chaos:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # The seed begins with an upgrade from the first release.
          fetch-depth: 0
      - uses: azure/setup-helm@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: hack/kind --chaos --seed "$GITHUB_RUN_NUMBER"
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: chaos-logs
          path: target/e2e/logs
