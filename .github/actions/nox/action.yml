name: Set up nox
description: Python, nox, and micromamba for actionlint and the CPU builds of older torch.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
        post-cleanup: none
    - run: python -m pip install nox
      shell: bash
