# Required: mock, exoscale, gcp or aws.
provider: ""

image:
  registry: ""
  # Empty means trimtab-<provider>.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Null means 2, or 1 for the mock and without leader election.
replicas: null

# The flags of `run`. An empty value leaves the controller's default.
loadBalancerClasses: []
defaultClass: false
clusterId: ""
resourceConditions: true
defaultDeletionPolicy: ""
# NAMESPACE=NAME, with globs. Empty lets a namespace use its own resources and unmarked ones.
allowBorrow: []
paused: false
leaderElect: true
resync: ""
concurrency: null
logFormat: ""
# RUST_LOG
logFilter: ""
httpPort: 8080

gateway:
  enabled: false
  # Also create the GatewayClass `trimtab`. The Gateway API's CRDs must be installed.
  createClass: false

# For new pods in namespaces with the label trimtab.dev/safe-rollouts=enabled. It needs a server that
# has MutatingAdmissionPolicy, and is left out on others.
safeRollouts:
  enabled: true
  # How long a container without a preStop hook goes on serving. The pod's grace period is
  # lengthened by as much. With 0, pods get only the readiness gate. Unset means 30, and 150 on AWS,
  # where an NLB can send to a target for two minutes after its deregistration.
  preStopSeconds: null

crds:
  install: true

serviceAccount:
  # With false, the roles are bound to an account that exists, such as one that eksctl has made.
  create: true
  # Empty means the name of the Deployment.
  name: ""
  # For workload identity, such as iam.gke.io/gcp-service-account or eks.amazonaws.com/role-arn.
  annotations: {}

credentials:
  # A Secret in the release's namespace. On Exoscale, empty means trimtab-credentials.
  existingSecret: ""
  # The key of the Secret to mount as the cloud's credentials file. If it is empty, the Secret's
  # keys become variables on Exoscale and AWS, and GCP mounts key.json.
  fileKey: ""

# Of the next four sections, only the provider's is read.
exoscale:
  zone: ""
  endpoint: ""
  # The path of the vendor controller's configuration file. Mount it with extraVolumes.
  cloudConfig: ""

gcp:
  project: ""
  region: ""
  network: ""
  subnetwork: ""
  nodeTags: []
  # With false, trimtab only reports the firewall rules that you have to make.
  manageFirewalls: true
  computeEndpoint: ""
  networkSecurityEndpoint: ""
  autoneg: false
  manageNegs: false
  namespaces: []
  # Further projects that custom resources may be in or refer to.
  allowProjects: []
  defaultBackendServiceName: ""
  customServiceNames: true
  maxRatePerEndpoint: 0
  maxConnectionsPerEndpoint: 0
  deregisterOnAnnotationRemoval: true

aws:
  region: ""
  vpcId: ""
  clusterName: ""
  # internal, or external (also written internet-facing).
  defaultScheme: ""
  # instance or ip.
  defaultTargetType: ""
  defaultSslPolicy: ""
  # A map, or key=value pairs separated by commas.
  defaultTags: null
  # Also serve the Services without a class that AWS's controller would.
  serveTypeExternal: false
  replacedNlbGrace: ""
  targetHandover: ""
  listenerLists: null

mock:
  addressPool: []
  # Without it, the state file lasts as long as the pod.
  persistence:
    enabled: false
    existingClaim: ""
    storageClass: ""
    size: 1Gi

metrics:
  service:
    enabled: true
    annotations: {}
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}

# Created only for two replicas or more.
podDisruptionBudget:
  enabled: true

resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 512Mi

# For Nodes whose metadata service pods cannot reach. httpPort must then be free on the Node.
hostNetwork: false
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# A constraint without a labelSelector gets that of the controller's pods.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway

podAnnotations: {}
podLabels: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
