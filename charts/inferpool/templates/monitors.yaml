{{- define "inferpool.monitor" }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ .kind }}
metadata:
  name: {{ include "inferpool.name" .root }}-{{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{ toJson .labels }}
{{- end }}

{{- if and .Values.serviceMonitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/ServiceMonitor") }}
{{- range list "operator" "router" }}
{{- include "inferpool.monitor" (dict "root" $ "kind" "ServiceMonitor" "name" . "labels" $.Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "inferpool.selector" (list $ .) | nindent 6 }}
  endpoints: [{port: http}]
{{- end }}
{{- end }}

{{- if and .Values.podMonitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor") }}
{{- include "inferpool.monitor" (dict "root" . "kind" "PodMonitor" "name" "workers" "labels" .Values.podMonitor.labels) }}
spec:
  {{- if .Values.allNamespaces }}
  namespaceSelector: {any: true}
  {{- else }}
  namespaceSelector: {matchNames: {{ include "inferpool.poolNamespaces" . }}}
  {{- end }}
  selector:
    matchExpressions: [{key: inferpool.dev/pool, operator: Exists}]
  podTargetLabels: [inferpool.dev/pool]
  podMetricsEndpoints: [{port: http}]
{{- if .Values.sidecar.enabled }}
{{- include "inferpool.monitor" (dict "root" . "kind" "PodMonitor" "name" "sidecars" "labels" .Values.podMonitor.labels) }}
spec:
  {{- with .Values.sidecar.namespaces }}
  namespaceSelector: {matchNames: {{ toJson . }}}
  {{- else }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchLabels: {inferpool.dev/sidecar: "true"}
  podMetricsEndpoints: [{port: inferpool-admin}]
{{- end }}
{{- end }}

{{- if and .Values.prometheusRule.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
{{- include "inferpool.monitor" (dict "root" . "kind" "PrometheusRule" "name" "alerts" "labels" .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
