# Build the image from the Dockerfile, and push it where the cluster can pull it.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The text of the pipeline file, without state and listen, which the chart adds.
# Write a secret as ${NAME}, and put NAME in the Secret below.
pipeline: ""

# More options of listen, such as hosts or max_rows. The chart sets the address and the token.
listen: {}

# A Secret whose keys become environment variables. It must have VARVE_TOKEN, of at least 16 characters.
secretName: varve

# A Secret of type kubernetes.io/tls, to serve HTTPS.
tlsSecretName: ""

# With more than one, the others are standbys for a database, and share the partitions of a Kafka source that has scale_out.
replicas: 1

args: [--log-format, json]
env: []

# The state folder of each replica.
storage:
  size: 20Gi
  className: ""

# Leave room above the pipeline's memory, which is 1GiB by default.
resources:
  requests: {cpu: 500m, memory: 1536Mi}
  limits: {memory: 1536Mi}

serviceAccountName: ""
serviceMonitor: false # for the Prometheus operator
podAnnotations: {}
nodeSelector: {}
tolerations: []
