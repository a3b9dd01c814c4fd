#!/usr/bin/env bash
# Runs `evalflow run` with the flags in INPUT_*, writes the job summary, and keeps the exit code.
set -euo pipefail

reports=$(mktemp -d "$RUNNER_TEMP/evalflow.XXXXXX")
log="$reports.log"
echo "reports=$reports" >>"$GITHUB_OUTPUT"

# Only the default branch may write the main line's history. For any other code, this prints a name
# that evalflow cannot take for the main line. A fork's branch may be named "main" too.
unmerged() {
  if [[ -n $PULL_REQUEST ]]; then
    echo "pr-$PULL_REQUEST/$PULL_REQUEST_BRANCH"
  elif [[ -n $COMMENTED_PULL_REQUEST ]]; then
    echo "pr-${COMMENTED_PULL_REQUEST##*/}"
  elif [[ $GITHUB_EVENT_NAME == workflow_run ]]; then # its ref is always the default branch
    if [[ $WORKFLOW_REPOSITORY != "$GITHUB_REPOSITORY" || $WORKFLOW_BRANCH != "$DEFAULT_BRANCH" ]]; then
      echo "$WORKFLOW_REPOSITORY/$WORKFLOW_BRANCH"
    fi
  elif [[ $GITHUB_EVENT_NAME != schedule && $GITHUB_REF != "refs/heads/$DEFAULT_BRANCH" ]]; then
    case $GITHUB_REF in
      refs/heads/main | refs/heads/master) echo "$GITHUB_REF" ;;
      refs/heads/*) echo "${GITHUB_REF#refs/heads/}" ;;
      *) echo "${GITHUB_REF:-$GITHUB_SHA}" ;; # a tag, or the deployment of a bare commit
    esac
  fi
}

case $INPUT_BRANCH in
  "") INPUT_BRANCH=$(unmerged) ;;
  main | master | "$DEFAULT_BRANCH")
    INPUT_BRANCH=main
    [[ -z $PULL_REQUEST ]] || INPUT_BRANCH=$(unmerged)
    ;;
esac

[[ -z $CANCELLED_RUN ]] || export INPUT_RESUME=latest

input() {
  local variable
  variable="INPUT_$(tr 'a-z-' 'A-Z_' <<<"$1")"
  printf '%s' "${!variable:-}"
}

# GitHub cancels a step with SIGINT to this process alone, and kills everything ten seconds later.
# The first signal becomes SIGTERM, since a command in the background ignores SIGINT. A second
# would cost the partial report.
cancelled=false
run_until_cancelled() {
  "$@" >"$reports/report.md" &
  local child=$!
  trap '$cancelled || kill -TERM "$child" || true; cancelled=true' INT TERM
  while kill -0 "$child" 2>/dev/null; do wait "$child" || true; done # a signal ends a wait
  wait "$child"
}

evaluate() {
  local flag value
  local args=(
    --format=markdown
    "--json-out=$reports/report.json"
    "--html-out=$reports/report.html"
    "--junit-out=$reports/junit.xml"
  )
  for flag in subject golden limit sample seed threshold throttle-ms repeats concurrency budget \
    timeout retries confirm judge judge-model judge-url branch compare save results-dir resume dask \
    group-by; do
    value=$(input "$flag")
    [[ -z $value ]] || args+=("--$flag=$value")
  done
  for flag in filter case; do
    while IFS= read -r value; do
      [[ -z $value ]] || args+=("--$flag=$value")
    done <<<"$(input "$flag")"
  done
  for flag in no-cache fail-fast dry-run strict batch isolate same-subject; do
    value=$(input "$flag")
    case $value in
      true) args+=("--$flag") ;;
      false | "") ;;
      *)
        echo "The input $flag is true or false, not '$value'." >&2
        return 2
        ;;
    esac
  done
  # Other events run every case, so that one workflow also keeps the baseline.
  if [[ -n $PULL_REQUEST$COMMENTED_PULL_REQUEST || $GITHUB_EVENT_NAME == merge_group ]]; then
    case $INPUT_QUICK in
      true) args+=(--quick) ;;
      false | "") ;;
      *) args+=("--quick=$INPUT_QUICK") ;;
    esac
  fi
  [[ $INPUT_STRICT != false ]] || args+=(--no-strict)
  [[ -z $INPUT_TARGET ]] || args+=(--)
  while IFS= read -r value; do
    [[ -z $value ]] || args+=("$value")
  done <<<"$INPUT_TARGET"
  run_until_cancelled evalflow run "${args[@]}"
}

# A line of a model's output that starts with :: must not be obeyed by the runner.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$token"
code=0
: >"$reports/report.md"
exec 3> >(tee "$log")
logger=$!
evaluate 2>&3 3>&- || code=$?
exec 3>&-
wait "$logger" || true
cat "$reports/report.md"
printf '\n::%s::\n' "$token"
echo "exit-code=$code" >>"$GITHUB_OUTPUT"
if $cancelled && [[ -f $reports/report.json ]]; then
  # A suite that was stopped exits 1 if one of its evaluations had failed by then.
  if [[ $code == 3 ]] || grep -q '^  "stopped": "' "$reports/report.json"; then
    echo "resumable=true" >>"$GITHUB_OUTPUT"
  fi
fi
[[ ! -d ${INPUT_RESULTS_DIR:-evals/results}/.judge-cache ]] || echo "judged=true" >>"$GITHUB_OUTPUT"

if [[ -s $reports/report.md ]]; then
  cat "$reports/report.md"
else
  rm "$reports/report.md"
  printf '## evalflow wrote no report (exit %s)\n\n' "$code"
  # Indented, so that it is a code block whatever it holds.
  tail -n 30 "$log" | tr -d '\000-\010\013-\037' | sed 's/^/    /'
fi >>"$GITHUB_STEP_SUMMARY"

copy() {
  local to
  to=$(input "$1")
  [[ -z $to || ! -f $reports/$2 ]] && return
  if ! { mkdir -p -- "$(dirname -- "$to")" && cp -- "$reports/$2" "$to"; }; then
    echo "::warning::Could not write $1. The report is in the uploaded artifact."
  fi
}
copy json-out report.json
copy html-out report.html
copy junit-out junit.xml
if [[ -n $INPUT_HTML_OUT && -d $reports/report_files ]]; then # the pages that a suite's index links to
  cp -R -- "$reports/report_files" "$(dirname -- "$INPUT_HTML_OUT")/" || true
fi

exit "$code"
