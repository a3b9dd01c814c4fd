name: evalflow
description: Run an evaluation, write its verdict to the job summary and keep its reports.

inputs:
  target:
    description: The evaluation to run, as FILE_OR_MODULE[:NAME]; or a suite, as folders, globs or files, one a line. Or give subject and golden.
  subject:
    description: The thing under test, as FILE[:NAME], to run against golden.
  golden:
    description: A file of cases for subject.
  filter:
    description: Filters such as category=billing or tags=a,b, one a line.
  case:
    description: Names of the cases to run, one a line.
  limit:
    description: Run at most this many cases.
  sample:
    description: Run a random sample of this many cases.
  seed:
    description: Decides the sample, or the order of a quick run.
  quick:
    description: On a pull request, stop at a quick verdict. Set to true, or to a margin in points.
  threshold:
    description: The least share of cases that must pass.
  throttle-ms:
    description: The least time between starts of subject calls, in milliseconds.
  timeout:
    description: For each try of a subject call or scorer, such as 90s.
  retries:
    description: How often to try again after a transient error.
  repeats:
    description: Attempts for each case.
  group-by:
    description: The column that says which cases are not independent, or none.
  concurrency:
    description: Subject calls in flight.
  budget:
    description: Stop once this many dollars are spent.
  confirm:
    description: Run a drop again up to this many times before it counts.
  judge:
    description: One of claude, openai, jev, local, overlap and none.
  judge-model:
    description: The judge's model.
  judge-url:
    description: The address of the server for the openai judge.
  batch:
    description: Set to true to ask Claude through the Message Batches API, which may take hours.
    default: "false"
  strict:
    description: Set to false for the lenient rules. By default, as the evaluation says.
  branch:
    description: The line of history to write to. By default, only the default branch writes the main line.
  compare:
    description: A baseline's path, a run's id or folder, latest, or last-green.
  save:
    description: Where to write this run's experiment.
  results-dir:
    description: Where run folders go. Give it here too if the evaluation sets its own.
  resume:
    description: The run to resume, or latest.
  dask:
    description: A number of local Dask workers, or a scheduler's address. Needs the dask extra.
  isolate:
    description: Set to true to run the subject in worker processes.
    default: "false"
  same-subject:
    description: Set to true to resume although the subject was edited.
    default: "false"
  no-cache:
    description: Set to true to ask the judge afresh.
    default: "false"
  fail-fast:
    description: Set to true to stop as soon as the run can no longer pass.
    default: "false"
  dry-run:
    description: Set to true to check everything and run nothing.
    default: "false"
  json-out:
    description: Where to put a copy of the JSON report.
  html-out:
    description: Where to put a copy of the HTML report.
  junit-out:
    description: Where to put a copy of the JUnit XML.
  working-directory:
    description: The folder to run in, which other paths are relative to.
    default: "."
  extras:
    description: Extras of evalflow to install, such as jev,dask.
  artifact-name:
    description: The name of the uploaded reports, which must be unique in a workflow run.
    default: "evalflow-report"

outputs:
  exit-code:
    description: 0 passed, 1 failed, 2 nothing ran, 3 no verdict.
    value: ${{ steps.run.outputs.exit-code }}
  reports:
    description: The folder with report.json, report.html, report.md and junit.xml.
    value: ${{ steps.run.outputs.reports }}

runs:
  using: composite
  steps:
    # From this action's own checkout, into the Python that has the subject's dependencies.
    - name: Install evalflow
      shell: bash
      env:
        INPUT_EXTRAS: ${{ inputs.extras }}
      run: |
        cd "$GITHUB_ACTION_PATH/.."
        python -m pip install --quiet ".${INPUT_EXTRAS:+[$INPUT_EXTRAS]}"

    - name: Find the results folder
      id: results
      if: ${{ !contains(inputs.results-dir, '://') }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_RESULTS_DIR: ${{ inputs.results-dir }}
      run: |
        python -c 'import os, sys; print("path=" + os.path.abspath(sys.argv[1]))' \
          "${INPUT_RESULTS_DIR:-evals/results}" >>"$GITHUB_OUTPUT"

    - name: Restore the judge cache
      if: steps.results.outputs.path != ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.results.outputs.path }}/.judge-cache
        key: evalflow-judge:${{ inputs.artifact-name }}:${{ github.run_id }}:${{ github.run_attempt }}
        restore-keys: "evalflow-judge:${{ inputs.artifact-name }}:"

    # Only from an earlier attempt of this workflow run, which had the same commit.
    - name: Restore a cancelled run
      id: cancelled
      if: steps.results.outputs.path != ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.results.outputs.path }}
        key: evalflow-run:${{ inputs.artifact-name }}:${{ github.run_id }}:${{ github.run_attempt }}
        restore-keys: "evalflow-run:${{ inputs.artifact-name }}:${{ github.run_id }}:"

    - name: Run the evaluation
      id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_SUBJECT: ${{ inputs.subject }}
        INPUT_GOLDEN: ${{ inputs.golden }}
        INPUT_FILTER: ${{ inputs.filter }}
        INPUT_CASE: ${{ inputs.case }}
        INPUT_LIMIT: ${{ inputs.limit }}
        INPUT_SAMPLE: ${{ inputs.sample }}
        INPUT_SEED: ${{ inputs.seed }}
        INPUT_QUICK: ${{ inputs.quick }}
        INPUT_THRESHOLD: ${{ inputs.threshold }}
        INPUT_THROTTLE_MS: ${{ inputs.throttle-ms }}
        INPUT_REPEATS: ${{ inputs.repeats }}
        INPUT_GROUP_BY: ${{ inputs.group-by }}
        INPUT_CONCURRENCY: ${{ inputs.concurrency }}
        INPUT_BUDGET: ${{ inputs.budget }}
        INPUT_CONFIRM: ${{ inputs.confirm }}
        INPUT_JUDGE: ${{ inputs.judge }}
        INPUT_JUDGE_MODEL: ${{ inputs.judge-model }}
        INPUT_JUDGE_URL: ${{ inputs.judge-url }}
        INPUT_BATCH: ${{ inputs.batch }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_BRANCH: ${{ inputs.branch }}
        INPUT_COMPARE: ${{ inputs.compare }}
        INPUT_SAVE: ${{ inputs.save }}
        INPUT_RESULTS_DIR: ${{ inputs.results-dir }}
        INPUT_RESUME: ${{ inputs.resume }}
        INPUT_DASK: ${{ inputs.dask }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_RETRIES: ${{ inputs.retries }}
        INPUT_ISOLATE: ${{ inputs.isolate }}
        INPUT_SAME_SUBJECT: ${{ inputs.same-subject }}
        INPUT_NO_CACHE: ${{ inputs.no-cache }}
        INPUT_FAIL_FAST: ${{ inputs.fail-fast }}
        INPUT_DRY_RUN: ${{ inputs.dry-run }}
        INPUT_JSON_OUT: ${{ inputs.json-out }}
        INPUT_HTML_OUT: ${{ inputs.html-out }}
        INPUT_JUNIT_OUT: ${{ inputs.junit-out }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        PULL_REQUEST_BRANCH: ${{ github.event.pull_request.head.ref }}
        COMMENTED_PULL_REQUEST: ${{ github.event.issue.pull_request.url }}
        WORKFLOW_REPOSITORY: ${{ github.event.workflow_run.head_repository.full_name }}
        WORKFLOW_BRANCH: ${{ github.event.workflow_run.head_branch }}
        CANCELLED_RUN: ${{ steps.cancelled.outputs.cache-matched-key }}
      run: exec bash "$GITHUB_ACTION_PATH/run.sh"

    - name: Save a cancelled run
      if: always() && steps.results.outputs.path != '' && steps.run.outputs.resumable == 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.results.outputs.path }}
        key: evalflow-run:${{ inputs.artifact-name }}:${{ github.run_id }}:${{ github.run_attempt }}

    - name: Save the judge cache
      if: always() && steps.results.outputs.path != '' && steps.run.outputs.judged == 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.results.outputs.path }}/.judge-cache
        key: evalflow-judge:${{ inputs.artifact-name }}:${{ github.run_id }}:${{ github.run_attempt }}

    - name: Upload the reports
      if: always() && steps.run.outputs.reports != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact-name }}
        path: ${{ steps.run.outputs.reports }}
        if-no-files-found: ignore
