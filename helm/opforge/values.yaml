# Required. Built from the Dockerfile; `gpuImage` with FLAVOUR=cuda.
image: ""
gpuImage: "" # by default, `image`
imagePullSecrets: []
rayVersion: 2.61.0

# Required. An existing Secret with these keys:
#   auth_token, serve_token, mlflow_password    always
#   mlflow_secret_key, postgres_password        with mlflow.bundled
#   s3_access_key, s3_secret_key                with s3.bundled, or unless pods get a cloud identity
secretName: ""
# For a cloud identity, such as an IAM role. By default KubeRay makes the head's.
workerServiceAccount: ""
headServiceAccount: ""

cluster:
  enabled: true
  head: # runs each job's driver, which also evaluates
    resources: {cpu: 2, memory: 12Gi}
  cpu: {min: 0, max: 8, resources: {cpu: 4, memory: 16Gi}, nodeSelector: {}, tolerations: []}
  gpu:
    min: 0
    max: 0 # above 0, jobs take GPUs by default
    resources: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
    nodeSelector: {}
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]

# One job, on a cluster of its own that is shaped like the one above and removed afterwards.
job:
  enabled: false
  arguments: [train, burgers, cluster.workers=2]

serve:
  enabled: true
  minReplicas: 1
  maxReplicas: 4
  cpusPerReplica: 2
  gpusPerReplica: 0 # above 0, raise gpu.max too
  head:
    resources: {cpu: 1, memory: 4Gi}
  cpu: {min: 1, max: 4, resources: {cpu: 2, memory: 8Gi}, nodeSelector: {}, tolerations: []}
  gpu:
    min: 0
    max: 0
    resources: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
    nodeSelector: {}
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]

mlflow:
  bundled: true
  uri: "" # if not bundled
  username: admin
  allowedHosts: [] # such as an ingress's name
  resources: {cpu: 1, memory: 2Gi}

postgres:
  bundled: true
  uri: "" # if not bundled; without the password, as postgresql+psycopg2://USER@HOST/DATABASE
  image: postgres:17
  size: 10Gi
  resources: {cpu: 500m, memory: 1Gi}

s3:
  bundled: true
  storage: s3://opforge
  endpoint: "" # if neither bundled nor AWS
  region: us-east-1
  image: chrislusf/seaweedfs:4.18
  size: 100Gi
  resources: {cpu: 1, memory: 2Gi}

networkPolicy:
  enabled: true
  operator: # KubeRay's, which must reach Ray's dashboard
    - namespaceSelector: {}
      podSelector: {matchLabels: {app.kubernetes.io/name: kuberay-operator}}
  clients: [] # peers that may reach the job API, the endpoint and MLflow
