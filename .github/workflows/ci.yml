# Test every change, and publish the site from main. In the repository's settings, set Pages to "GitHub Actions".
name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: quarto-dev/quarto-actions/setup@v2
      - uses: actions/cache@v5
        with:
          path: ~/.cache/huggingface
          key: models
      - run: scripts/lint
      - run: scripts/docs
      - run: scripts/test --all
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _docs
  plain-install:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: scripts/test-install
  other-systems: # these have not been run yet
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install --editable ".[dev,onnx,ray]"
      - run: python -m pip install --no-deps ohmeow-blurr==1.0.5
      - run: python -m pytest --numprocesses auto # the tests that need a browser skip themselves
  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v5
