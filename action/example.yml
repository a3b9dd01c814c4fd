# A workflow for this repository. In another, name the action as OWNER/REPOSITORY/action@REF.
name: Evaluate
on: pull_request

permissions:
  contents: read
  pull-requests: write

jobs:
  evaluate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: ./action
        id: eval
        with:
          target: flows/refund.py
          budget: "5"
          junit-out: junit.xml
      - name: Comment on the pull request
        if: always() && contains(fromJSON('["0", "1", "3"]'), steps.eval.outputs.exit-code)
        # A fork's token is read-only. The job summary has the same report.
        run: |
          gh pr comment "$NUMBER" --body-file "$REPORTS/report.md" ||
            echo "::notice::Could not comment. The report is in the job summary."
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          REPORTS: ${{ steps.eval.outputs.reports }}
