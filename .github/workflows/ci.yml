name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for torch and two clusters
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Lint and test, as root for the throwaway cluster
        run: sudo --preserve-env env "PATH=$PATH" .ci/run
