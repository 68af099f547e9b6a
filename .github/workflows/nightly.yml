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
  # Once for all the jobs. Those that start after midnight, or after a release, would otherwise draw
  # other cases or install another torch, and could not be merged.
  plan:
    runs-on: ubuntu-latest
    outputs:
      seed: ${{ steps.seed.outputs.seed }}
      newest: ${{ steps.torch.outputs.newest }}
      nightly: ${{ steps.torch.outputs.nightly }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/nox
      - id: seed
        run: echo "seed=${GIVEN:-$(date -u +%Y%m%d)}" >> "$GITHUB_OUTPUT"
        env:
          GIVEN: ${{ inputs.seed }}
      - id: torch
        run: nox -s resolve

  cpu:
    needs: plan
    name: torch ${{ matrix.torch }}, ${{ matrix.part }}, shard ${{ matrix.shard }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.6", "2.8", "2.13", newest, nightly]
        part: [standard]
        shard: [1/4, 2/4, 3/4, 4/4]
        include:
          - { torch: "2.13", part: slow, shard: 1/1 }
          - { torch: newest, part: slow, shard: 1/1 }
    outputs:
      jobs: ${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/nox
      - run: >-
          nox -s shard -- --torch ${{ matrix.torch }} --part ${{ matrix.part }}
          --shard ${{ matrix.shard }} --seed "$SEED" --newest "$NEWEST" --nightly "$NIGHTLY"
        env:
          SEED: ${{ needs.plan.outputs.seed }}
          NEWEST: ${{ needs.plan.outputs.newest }}
          NIGHTLY: ${{ needs.plan.outputs.nightly }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: job-cpu-${{ strategy.job-index }}
          path: reports/nightly/jobs/
          overwrite: true
          retention-days: 7

  # A job is dropped after 24 hours in the queue. On one machine the last of these waits for 8.
  cuda:
    needs: plan
    if: vars.GRADHARNESS_CUDA == 'true'
    name: torch ${{ matrix.torch }}, cuda
    runs-on: [self-hosted, gpu]
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.8", "2.13", newest]
    outputs:
      jobs: ${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/nox
        with:
          python-version: "3.12" # nvFuser has no build for 3.11
      - run: >-
          nox -s shard -- --torch ${{ matrix.torch }} --device cuda --part smoke
          --seed "$SEED" --newest "$NEWEST"
        env:
          SEED: ${{ needs.plan.outputs.seed }}
          NEWEST: ${{ needs.plan.outputs.newest }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: job-cuda-${{ strategy.job-index }}
          path: reports/nightly/jobs/
          overwrite: true
          retention-days: 7

  report:
    needs: [cpu, cuda]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/nox
      - uses: actions/download-artifact@v8
        with:
          pattern: job-*
          path: reports/nightly/jobs
          merge-multiple: true
      - run: nox -s merge -- --expect "$((${CPU:-1} + CUDA))"
        env:
          CPU: ${{ needs.cpu.outputs.jobs }}
          # If none of them started, they have no count to give, and at least one is missing.
          CUDA: ${{ needs.cuda.outputs.jobs || (vars.GRADHARNESS_CUDA == 'true' && 1 || 0) }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: reports/nightly/merged/
          overwrite: true
