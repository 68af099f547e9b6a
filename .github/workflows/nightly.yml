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
      gate: ${{ steps.torch.outputs.gate }}
      hunt: ${{ steps.torch.outputs.hunt }}
      cuda: ${{ steps.torch.outputs.cuda }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/nox
      - id: seed
        run: echo "seed=${GIVEN:-$(date -u +%Y%m%d)}" >> "$GITHUB_OUTPUT"
        env:
          GIVEN: ${{ inputs.seed }}
      - id: torch
        run: nox -s resolve

  gate:
    needs: plan
    name: gate, torch ${{ matrix.torch }}, shard ${{ matrix.shard }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.gate) }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/nox
      - run: >-
          nox -s shard -- --torch ${{ matrix.torch }} --part ${{ matrix.part }} --shard ${{ matrix.shard }}
          --seed "$SEED" --newest "$NEWEST" --nightly "$NIGHTLY"
        env:
          SEED: ${{ needs.plan.outputs.seed }}
          NEWEST: ${{ needs.plan.outputs.newest }}
          NIGHTLY: ${{ needs.plan.outputs.nightly }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: job-gate-${{ strategy.job-index }}
          path: reports/nightly/jobs/
          overwrite: true
          retention-days: 7

  # Each job runs the newest release and the nightly build. One that is lost fails nothing, and the
  # summary names it.
  hunt:
    needs: plan
    name: hunt, ${{ matrix.part }}, shard ${{ matrix.shard }}
    continue-on-error: true
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.hunt) }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/nox
      - run: >-
          nox -s shard -- --part ${{ matrix.part }} --shard ${{ matrix.shard }}
          --seed "$SEED" --newest "$NEWEST" --nightly "$NIGHTLY"
        env:
          SEED: ${{ needs.plan.outputs.seed }}
          NEWEST: ${{ needs.plan.outputs.newest }}
          NIGHTLY: ${{ needs.plan.outputs.nightly }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: job-hunt-${{ strategy.job-index }}
          path: reports/nightly/jobs/
          overwrite: true
          retention-days: 7

  # Part of the hunt. A job is dropped after 24 hours in the queue, and on one machine the last of
  # these waits for up to 8.
  cuda:
    needs: plan
    if: vars.GRADHARNESS_CUDA == 'true'
    name: hunt, torch ${{ matrix.torch }}, cuda
    continue-on-error: true
    runs-on: [self-hosted, gpu]
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.cuda) }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/nox
        with:
          python-version: "3.12" # nvFuser has no build for 3.11
      - run: >-
          nox -s shard -- --torch ${{ matrix.torch }} --part ${{ matrix.part }} --shard ${{ matrix.shard }}
          --seed "$SEED" --newest "$NEWEST" --nightly "$NIGHTLY"
        env:
          SEED: ${{ needs.plan.outputs.seed }}
          NEWEST: ${{ needs.plan.outputs.newest }}
          NIGHTLY: ${{ needs.plan.outputs.nightly }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: job-cuda-${{ strategy.job-index }}
          path: reports/nightly/jobs/
          overwrite: true
          retention-days: 7

  report:
    needs: [gate, hunt, cuda]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # for the last night's artifact
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/nox
      - uses: actions/download-artifact@v8
        with:
          pattern: job-*
          path: reports/nightly/jobs
          merge-multiple: true
      # Not a cache, from which a second attempt would get its own first as the last night.
      - name: Fetch what the last night kept, red or green
        continue-on-error: true
        run: |
          for run in $(gh run list --workflow nightly.yml --branch "$GITHUB_REF_NAME" \
              --status completed --limit 30 --json databaseId --jq '.[].databaseId'); do
            gh run download "$run" --name kept --dir reports/nightly/last && break
          done
        env:
          GH_TOKEN: ${{ github.token }}
      - run: nox -s merge -- --device ${{ vars.GRADHARNESS_CUDA == 'true' && 'cuda' || 'cpu' }}
      - if: always()
        run: cat reports/nightly/merged/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: reports/nightly/merged/
          overwrite: true
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: kept
          path: reports/nightly/merged/kept.json
          overwrite: true
