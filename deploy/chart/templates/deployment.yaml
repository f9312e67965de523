{{- $name := include "trimtab.name" . }}
{{- $isMock := eq .Values.provider "mock" }}
{{- $secret := include "trimtab.secret" . }}
{{- $secretFile := include "trimtab.secretFile" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "trimtab.labels" . | nindent 4 }}
spec:
  replicas: {{ include "trimtab.replicas" . }}
  strategy:
    {{- if include "trimtab.single" . }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate:
      {{- if .Values.hostNetwork }}
      {{- /* A new pod needs the port of an old one, unless a Node is spare. */}}
      maxSurge: 0
      maxUnavailable: 1
      {{- else }}
      maxSurge: 1
      maxUnavailable: 0
      {{- end }}
    {{- end }}
  selector:
    matchLabels:
      {{- include "trimtab.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "trimtab.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "trimtab.serviceAccount" . | quote }}
      {{- /* The variables of a Service named trimtab-... could be mistaken for flags. */}}
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
        {{- if and $isMock (not .Values.hostNetwork) }}
        {{- /* The mock listens on the Services' ports, without capabilities. A pod may not set this for its Node. */}}
        sysctls:
          - name: net.ipv4.ip_unprivileged_port_start
            value: "0"
        {{- end }}
      containers:
        - name: trimtab
          image: {{ include "trimtab.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "trimtab.args" . | nindent 12 }}
          {{- with include "trimtab.env" . }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          {{- if and $secret (not $secretFile) }}
          envFrom:
            - secretRef:
                name: {{ $secret | quote }}
                {{- if not .Values.credentials.existingSecret }}
                optional: true
                {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ int .Values.httpPort }}
          {{- /* The port opens only after the start-up checks of the cluster and the cloud. */}}
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- if or $isMock $secretFile .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if $isMock }}
            - name: state
              mountPath: /var/lib/trimtab
            {{- end }}
            {{- if $secretFile }}
            - name: credentials
              mountPath: /etc/trimtab/credentials
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $isMock $secretFile .Values.extraVolumes }}
      volumes:
        {{- if $isMock }}
        - name: state
          {{- if or .Values.mock.persistence.enabled .Values.mock.persistence.existingClaim }}
          persistentVolumeClaim:
            claimName: {{ .Values.mock.persistence.existingClaim | default $name | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- end }}
        {{- if $secretFile }}
        - name: credentials
          secret:
            secretName: {{ $secret | quote }}
            items:
              - key: {{ $secretFile | quote }}
                path: {{ $secretFile | quote }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- $constraint := deepCopy . }}
        {{- if not (hasKey $constraint "labelSelector") }}
        {{- $_ := set $constraint "labelSelector" (dict "matchLabels" (include "trimtab.selector" $ | fromYaml)) }}
        {{- end }}
        {{- list $constraint | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
