# A workflow for this repository. In another, name the action as OWNER/REPOSITORY/action@REF.
name: Evaluate
on: pull_request

permissions:
  contents: read

jobs:
  evaluate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: ./action
        with:
          target: flows/refund.py
          budget: "5"
          junit-out: junit.xml
