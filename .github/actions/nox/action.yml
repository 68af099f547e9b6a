name: Set up nox
description: Python, nox, and micromamba for actionlint and the CPU builds of older torch.
inputs:
  python-version:
    description: The Python that nox runs on.
    default: "3.11"
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}
    - uses: mamba-org/setup-micromamba@v3
      with:
        init-shell: none
        post-cleanup: none
        # The download fails if its file exists, and only this folder is emptied between jobs.
        micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
        micromamba-root-path: ${{ runner.temp }}/micromamba
    - run: python -m pip install nox
      shell: bash
