# Tests render the chart with these values. They set every flag of `run`, in its less usual spellings.
loadBalancerClasses: example.com/a,example.com/b
defaultClass: "Yes"
clusterId: 20240101
resourceConditions: "false"
defaultDeletionPolicy: retain
allowBorrow: [team-*=edge-*]
paused: 1
leaderElect: false
resync: 1H 30m
concurrency: "8"
logFormat: JSON
httpPort: 9090
gateway:
  enabled: true

exoscale:
  cloudConfig: /etc/exoscale/cloud-config.yaml

gcp:
  project: shop-123456
  region: europe-west1
  network: projects/host/global/networks/shared
  subnetwork: nodes
  nodeTags: [a, b]
  manageFirewalls: false
  computeEndpoint: https://compute.example.com
  networkSecurityEndpoint: https://networksecurity.example.com
  autoneg: true
  manageNegs: true
  namespaces: shop
  allowProjects: [shared, other]
  defaultBackendServiceName: "{namespace}-{name}"
  customServiceNames: false
  # `helm --set` passes a fraction as text.
  maxRatePerEndpoint: "0.5e3"
  maxConnectionsPerEndpoint: 1000000
  deregisterOnAnnotationRemoval: false

aws:
  vpcId: VPC-0123456789ABCDEF0
  clusterName: prod
  defaultScheme: Internet-Facing
  defaultTargetType: IP
  defaultSslPolicy: ELBSecurityPolicy-TLS13-1-2-2021-06
  defaultTags: {team: edge, cost-centre: 42}
  serveTypeExternal: true
  replacedNlbGrace: 0
  targetHandover: 2min
  listenerLists: 500

mock:
  addressPool: [127.0.10.0/24, "::1/128"]
