# Runs the clone's code, on the libraries that the cluster's nodes have.
# Put no secret here: Ray shows a job's runtime environment to everyone who can list jobs.
working_dir: .
excludes: [.git, .venv, docs, tests]
env_vars:
  PYTHONPATH: "service:${PYTHONPATH}"
