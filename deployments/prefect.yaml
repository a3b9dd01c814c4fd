# The nightly runs on a process work pool. From the repository's root:
#
#   prefect work-pool create evals --type process
#   prefect --no-prompt deploy --all --prefect-file deployments/prefect.yaml
#   prefect worker start --pool evals
#
# With no `pull` step, a worker reads the code from the folder that it was deployed from. For a
# worker on another machine, add `prefect.deployments.steps.git_clone`.
name: evalflow-examples

definitions:
  nightly: &nightly
    # Not `nightly`: serving under the name of a work pool's deployment breaks its runs.
    name: nightly-pool
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    parameters:
      compare: last-green
      confirm: 10
    work_pool:
      name: evals

deployments:
  - <<: *nightly
    entrypoint: deployments/nightly.py:refund
  - <<: *nightly
    entrypoint: deployments/nightly.py:rag
  - <<: *nightly
    entrypoint: deployments/traffic.py:traffic
    parameters:
      sample: 200
