{{/* Short enough for the suffix -metrics to fit in 63 characters. */}}
{{- define "trimtab.name" -}}
{{- $name := ternary .Release.Name (printf "%s-trimtab" .Release.Name) (contains "trimtab" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{/* Not empty if a value is one of the spellings that a flag takes for true. */}}
{{- define "trimtab.isOn" -}}
{{- if has (toString . | lower) (list "true" "t" "yes" "y" "on" "1") }}true{{ end -}}
{{- end -}}

{{/* A scalar as text. toJson keeps a large number out of exponent notation. */}}
{{- define "trimtab.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end -}}

{{- define "trimtab.selector" -}}
app.kubernetes.io/name: trimtab
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "trimtab.labels" -}}
{{ include "trimtab.selector" . }}
app.kubernetes.io/component: {{ .Values.provider }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{- define "trimtab.image" -}}
{{- $image := .Values.image -}}
{{- with $image.registry }}{{ trimSuffix "/" . }}/{{ end -}}
{{- $image.repository | default (printf "trimtab-%s" .Values.provider) -}}
{{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end -}}
{{- end -}}

{{- define "trimtab.serviceAccount" -}}
{{- $account := .Values.serviceAccount -}}
{{- /* `helm upgrade --reuse-values` gives no defaults for values that an older chart lacked. */ -}}
{{- $isCreated := dig "create" true $account -}}
{{- if and (not $isCreated) (not $account.name) -}}
{{- fail "serviceAccount.create=false needs serviceAccount.name: name the account that exists" -}}
{{- else if and (not $isCreated) $account.annotations -}}
{{- fail "serviceAccount.annotations needs serviceAccount.create=true: annotate the existing account yourself" -}}
{{- end -}}
{{- $account.name | default (include "trimtab.name" .) -}}
{{- end -}}

{{/* Not empty if load balancers can send straight to pods, which a readiness gate then waits for. */}}
{{- define "trimtab.targetsPods" -}}
{{- if or (eq .Values.provider "aws") (and (eq .Values.provider "gcp") (include "trimtab.isOn" .Values.gcp.manageNegs)) }}true{{ end -}}
{{- end -}}

{{/* The newest version of the API of MutatingAdmissionPolicy that the server has, if it has one. */}}
{{- define "trimtab.policyApi" -}}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}
admissionregistration.k8s.io/v1beta1
{{- end -}}
{{- end -}}

{{/* Not empty if two processes must never run at once. */}}
{{- define "trimtab.single" -}}
{{- if or (eq .Values.provider "mock") (not (include "trimtab.isOn" .Values.leaderElect)) }}true{{ end -}}
{{- end -}}

{{- define "trimtab.replicas" -}}
{{- $single := include "trimtab.single" . -}}
{{- if kindIs "invalid" .Values.replicas -}}
{{- if $single }}1{{ else }}2{{ end -}}
{{- else if and $single (gt (int .Values.replicas) 1) -}}
{{- fail "replicas must be 0 or 1 with provider=mock or leaderElect=false" -}}
{{- else -}}
{{- int .Values.replicas -}}
{{- end -}}
{{- end -}}

{{/* The name of the Secret with the cloud's credentials, if there is one. */}}
{{- define "trimtab.secret" -}}
{{- $named := .Values.credentials.existingSecret -}}
{{- if eq .Values.provider "exoscale" -}}
{{- $named | default "trimtab-credentials" -}}
{{- else if and (eq .Values.provider "mock") (or $named .Values.credentials.fileKey) -}}
{{- fail "the mock takes no credentials" -}}
{{- else if and .Values.credentials.fileKey (not $named) -}}
{{- fail "credentials.fileKey needs credentials.existingSecret" -}}
{{- else -}}
{{- $named -}}
{{- end -}}
{{- end -}}

{{/* The key of that Secret that is mounted as a file, if one is. */}}
{{- define "trimtab.secretFile" -}}
{{- if include "trimtab.secret" . -}}
{{- .Values.credentials.fileKey | default (ternary "key.json" "" (eq .Values.provider "gcp")) -}}
{{- end -}}
{{- end -}}

{{/*
Only flags that differ from the controller's defaults are passed: a flag would hide its
TRIMTAB_<FLAG> variable.
*/}}
{{- define "trimtab.args" -}}
{{- $v := .Values -}}
{{- $valued := dict
  "load-balancer-class" $v.loadBalancerClasses
  "cluster-id" $v.clusterId
  "default-deletion-policy" $v.defaultDeletionPolicy
  "allow-borrow" $v.allowBorrow
  "resync" $v.resync
  "concurrency" $v.concurrency
  "log-format" $v.logFormat
-}}
{{- $offByDefault := dict "default-class" $v.defaultClass "paused" $v.paused "enable-gateway" $v.gateway.enabled -}}
{{- $onByDefault := dict "enable-l4lb-svc-conditions" $v.resourceConditions "leader-elect" $v.leaderElect -}}
{{- if eq $v.provider "gcp" -}}
{{- $valued = merge $valued (dict
  "project" $v.gcp.project
  "region" $v.gcp.region
  "network" $v.gcp.network
  "subnetwork" $v.gcp.subnetwork
  "node-tags" $v.gcp.nodeTags
  "compute-endpoint" $v.gcp.computeEndpoint
  "network-security-endpoint" $v.gcp.networkSecurityEndpoint
  "namespaces" $v.gcp.namespaces
  "allow-project" $v.gcp.allowProjects
  "default-backendservice-name" $v.gcp.defaultBackendServiceName
  "max-rate-per-endpoint" $v.gcp.maxRatePerEndpoint
  "max-connections-per-endpoint" $v.gcp.maxConnectionsPerEndpoint
) -}}
{{- $_ := set $offByDefault "enable-autoneg" $v.gcp.autoneg -}}
{{- $_ = set $offByDefault "manage-negs" $v.gcp.manageNegs -}}
{{- $_ = set $onByDefault "enable-custom-service-names" $v.gcp.customServiceNames -}}
{{- $_ = set $onByDefault "manage-firewalls" (dig "manageFirewalls" true $v.gcp) -}}
{{- $_ = set $onByDefault "deregister-negs-on-annotation-removal" $v.gcp.deregisterOnAnnotationRemoval -}}
{{- else if eq $v.provider "aws" -}}
{{- $valued = merge $valued (dict
  "vpc-id" $v.aws.vpcId
  "cluster-name" $v.aws.clusterName
  "default-scheme" $v.aws.defaultScheme
  "default-target-type" $v.aws.defaultTargetType
  "default-ssl-policy" $v.aws.defaultSslPolicy
  "default-tags" $v.aws.defaultTags
  "replaced-nlb-grace" (include "trimtab.text" $v.aws.replacedNlbGrace)
  "target-handover" (include "trimtab.text" $v.aws.targetHandover)
  "listener-lists" $v.aws.listenerLists
) -}}
{{- $_ := set $offByDefault "serve-type-external" $v.aws.serveTypeExternal -}}
{{- else if eq $v.provider "exoscale" -}}
{{- $valued = merge $valued (dict "cloud-config" $v.exoscale.cloudConfig) -}}
{{- else if eq $v.provider "mock" -}}
{{- $valued = merge $valued (dict "state-file" "/var/lib/trimtab/state.json" "address-pool" $v.mock.addressPool) -}}
{{- end -}}
{{- if ne (int $v.httpPort) 8080 -}}
{{- $_ := set $valued "http-address" (printf ":%d" (int $v.httpPort)) -}}
{{- end -}}

{{- $args := list "run" -}}
{{- range $flag, $value := $valued -}}
{{- if not $value -}}
{{- else if kindIs "slice" $value -}}
{{- range $value }}{{ $args = append $args (printf "--%s=%s" $flag (include "trimtab.text" .)) }}{{ end -}}
{{- else if kindIs "map" $value -}}
{{- $pairs := list -}}
{{- range $key, $text := $value }}{{ $pairs = append $pairs (printf "%s=%s" $key (include "trimtab.text" $text)) }}{{ end -}}
{{- $args = append $args (printf "--%s=%s" $flag (join "," $pairs)) -}}
{{- else -}}
{{- $args = append $args (printf "--%s=%s" $flag (include "trimtab.text" $value)) -}}
{{- end -}}
{{- end -}}
{{- range $flag, $value := $offByDefault -}}
{{- if include "trimtab.isOn" $value }}{{ $args = append $args (printf "--%s" $flag) }}{{ end -}}
{{- end -}}
{{- range $flag, $value := $onByDefault -}}
{{- if not (include "trimtab.isOn" $value) }}{{ $args = append $args (printf "--%s=false" $flag) }}{{ end -}}
{{- end -}}
{{- concat $args $v.extraArgs | toYaml -}}
{{- end -}}

{{- define "trimtab.env" -}}
{{- $v := .Values -}}
{{- $variables := dict "RUST_LOG" $v.logFilter -}}
{{- if eq $v.provider "exoscale" -}}
{{- $variables = merge $variables (dict "EXOSCALE_API_ZONE" $v.exoscale.zone "EXOSCALE_API_ENDPOINT" $v.exoscale.endpoint) -}}
{{- else if eq $v.provider "aws" -}}
{{- $_ := set $variables "AWS_REGION" $v.aws.region -}}
{{- end -}}
{{- with include "trimtab.secretFile" . -}}
{{- $names := dict "exoscale" "EXOSCALE_API_CREDENTIALS_FILE" "gcp" "GOOGLE_APPLICATION_CREDENTIALS" "aws" "AWS_SHARED_CREDENTIALS_FILE" -}}
{{- $_ := set $variables (get $names $v.provider) (printf "/etc/trimtab/credentials/%s" .) -}}
{{- end -}}
{{- $env := list -}}
{{- range $name, $value := $variables -}}
{{- if $value }}{{ $env = append $env (dict "name" $name "value" $value) }}{{ end -}}
{{- end -}}
{{- with concat $env $v.extraEnv }}{{ toYaml . }}{{ end -}}
{{- end -}}
