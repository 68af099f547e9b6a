name: push

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: push-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.session }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        session: [lint, typecheck, tests, slow, smoke]
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/nox
      - run: nox -s ${{ matrix.session }}
      - if: failure() && matrix.session == 'smoke'
        uses: actions/upload-artifact@v7
        with:
          name: smoke
          path: reports/latest
