# A Ray cluster on AWS, for `ray up infra/cluster.yaml`. Fill in each CHANGE-ME.
# Only SSH is open, so reach it with `ray dashboard infra/cluster.yaml`.
cluster_name: opforge
max_workers: 8
idle_timeout_minutes: 5

provider: {type: aws, region: us-east-1}
auth: {ssh_user: ubuntu}

# The file holds RAY_AUTH_TOKEN, OPFORGE_SERVE_TOKEN, OPFORGE_STORAGE and the MLFLOW_TRACKING_* variables.
initialization_commands:
  - (umask 077 && aws ssm get-parameter --region us-east-1 --name /opforge/env --with-decryption --query Parameter.Value --output text > /tmp/opforge.env)

docker:
  image: CHANGE-ME # built from the Dockerfile with FLAVOUR=cuda
  container_name: opforge
  run_options: [--env-file /tmp/opforge.env, --ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      IamInstanceProfile: {Name: CHANGE-ME} # may manage instances, use the bucket and read the parameter
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6.2xlarge
      IamInstanceProfile: {Name: CHANGE-ME} # may use the bucket and read the parameter

# The image has everything.
setup_commands: []
cluster_synced_files: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
