name: kind-e2e

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  kind-e2e:
    # Its image has Docker, Go and Python 3.12.
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install what builds Debian hosts on Ubuntu
        run: sudo apt-get update && sudo apt-get install --yes debian-archive-keyring
      - name: Run the end-to-end tests on kind
        run: sudo env "PATH=$PATH" hack/kind-e2e
