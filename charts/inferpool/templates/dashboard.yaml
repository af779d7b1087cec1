{{- if .Values.grafanaDashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "inferpool.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson .Values.grafanaDashboard.labels }}
data:
  inferpool.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
