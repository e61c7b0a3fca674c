name: Entries

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
    paths: ["leaderboard/**"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      # The checker comes from the base branch, so a submission cannot bring its own.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          path: submission
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install './base[onnx]'
      - name: Check the entries that the change touches
        shell: bash
        env:
          # Only as the label is put on, so that code pushed afterwards has to be read again.
          TRUST: ${{ github.event.label.name == 'trust-code' && '--trust-code' || '' }}
        run: >
          git -C submission/leaderboard -c core.quotePath=false
          diff --name-only --no-renames --relative HEAD^1 HEAD
          | python base/.github/check_entries.py submission/leaderboard $TRUST
