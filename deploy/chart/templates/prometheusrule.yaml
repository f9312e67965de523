{{- if .Values.metrics.prometheusRule.enabled }}
{{- $file := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- /* With the ServiceMonitor the targets' labels are known, so each release alerts only on itself. */}}
{{- if .Values.metrics.serviceMonitor.enabled }}
{{- $own := printf "namespace=%q,job=\"%s-metrics\"" .Release.Namespace (include "trimtab.name" .) }}
{{- range $file.groups }}
{{- range .rules }}
{{- $expr := regexReplaceAll `(trimtab_\w+)(?:\{([^}]*)\})?` .expr (printf "${1}{%s,${2}}" $own) }}
{{- $_ := set . "expr" (replace ",}" "}" $expr) }}
{{- end }}
{{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "trimtab.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "trimtab.labels" . | fromYaml) (.Values.metrics.prometheusRule.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- toYaml $file | nindent 2 }}
{{- end }}
