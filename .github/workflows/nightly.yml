name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The fuzz seed, to repeat a night. By default today's date.
        required: false

permissions:
  contents: read

concurrency: nightly

jobs:
  # One seed for all the jobs, or those that start after midnight would draw other cases.
  seed:
    runs-on: ubuntu-latest
    outputs:
      seed: ${{ steps.pick.outputs.seed }}
    steps:
      - id: pick
        run: echo "seed=${GIVEN:-$(date -u +%Y%m%d)}" >> "$GITHUB_OUTPUT"
        env:
          GIVEN: ${{ inputs.seed }}

  run:
    needs: seed
    name: torch ${{ matrix.torch }}, ${{ matrix.device }}, shard ${{ matrix.shard }}
    runs-on: ${{ matrix.device == 'cuda' && fromJSON('["self-hosted", "gpu"]') || 'ubuntu-latest' }}
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.6", "2.8", "2.13", newest, nightly]
        device: ${{ fromJSON(vars.GRADHARNESS_CUDA == 'true' && '["cpu", "cuda"]' || '["cpu"]') }}
        shard: [1, 2, 3, 4]
    outputs:
      jobs: ${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/nox
      - run: >-
          nox -s shard -- --torch ${{ matrix.torch }} --device ${{ matrix.device }}
          --shard ${{ matrix.shard }}/4 --seed "$SEED"
        env:
          SEED: ${{ needs.seed.outputs.seed }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: job-${{ matrix.torch }}-${{ matrix.device }}-${{ matrix.shard }}
          path: reports/nightly/jobs/
          overwrite: true
          retention-days: 7

  report:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/nox
      - uses: actions/download-artifact@v4
        with:
          pattern: job-*
          path: reports/nightly/jobs
          merge-multiple: true
      - run: nox -s merge -- --expect "${JOBS:-1}"
        env:
          JOBS: ${{ needs.run.outputs.jobs }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: reports/nightly/merged/
          overwrite: true
