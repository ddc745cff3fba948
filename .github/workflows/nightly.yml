# What is too slow for each change, or can start to fail with no change. See docs/testing.md.
name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
  workflow_call:

permissions:
  contents: read

jobs:
  long:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # The same container as for .ci/run, in ci.yml.
    container:
      image: rust:1.95.0-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          # The last release is built from the history.
          fetch-depth: 0
      # git refuses another user's checkout.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # GitHub sets CI=true, so a test that cannot run fails.
      - run: tests/run --long

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container: rust:1.95.0-bookworm
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: .ci/advisories

  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container: rust:1.95.0-bookworm
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: fuzz/run 60
      - name: Keep the input that failed
        if: failure()
        uses: actions/upload-artifact@v6
        with:
          name: fuzz-artifacts
          path: fuzz/artifacts
          if-no-files-found: ignore
