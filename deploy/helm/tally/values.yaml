# Built from deploy/Dockerfile, and pushed where the cluster can pull it.
image: ""
imagePullSecrets: []

# What to train: a job file (--set-file job=job.yaml), or a program of your own that the image can
# run (--set 'program={python,/job/train.py}').
job: ""
program: []
# s3://BUCKET/FOLDER, for the run. With it, the workers are nodes that share the servers' shards
# among them, and no volume is claimed. Of `servers`, only `count` and `flags` then apply.
out: ""
# For the bucket: a secret with variables such as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and
# AWS_ENDPOINT_URL; or a service account that has a role.
credentials: ""
serviceAccount: ""
# Small text files by name. They lie beside the job file in /job.
files: {}
# A volume that every pod gets at /data, such as {persistentVolumeClaim: {claimName: photos}}.
# It is only read, as user and group 65532, and its files keep their owners.
data: {}
# For every pod, as in a container's spec.
env: []

servers:
  count: 1
  # For each one's checkpoints. Server 0 also keeps the outputs. It outlives the release.
  storage: 10Gi
  storageClass: ""
  flags: []
  resources:
    requests: {cpu: "1", memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

workers:
  # It may change while the job runs.
  count: 2
  # For each worker. They need the image's cuda target.
  gpus: 0
  # Tolerates the taints of spot nodes on GKE and AKS.
  spot: false
  flags: []
  # A worker has a lane for each CPU of its limit.
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {cpu: "2"}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# A daemon that reaches nobody for `patience` fails. Servers, and the workers together, may fail
# `retries` times. An eviction is no failure, but Kubernetes may wait for 10 minutes before it
# replaces the pod, so keep `patience` well above that.
patience: 30m
retries: 6
logFormat: text

tls:
  # A secret with ca.crt, tls.crt and tls.key. Without one, the chart makes its own.
  existingSecret: ""
  days: 365

networkPolicy: true

metrics:
  # Serves /metrics from server 0, with mutual TLS.
  enabled: false
  # Who may connect, as in a NetworkPolicy's rule. Default: any pod of the cluster.
  from:
    - namespaceSelector: {}

ports:
  grpc: 7070
  health: 7071
  page: 8080
  metrics: 9090

# Adds a pod that holds server 0's folder for an hour, to copy the outputs from after the end.
fetch: false
