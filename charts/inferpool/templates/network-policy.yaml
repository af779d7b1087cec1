{{- if .Values.networkPolicy.enabled }}
{{- if .Values.allNamespaces }}
{{- fail "networkPolicy needs a list of namespaces, since a policy covers only one" }}
{{- end }}
{{- range include "inferpool.poolNamespaces" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "inferpool.wideName" $ }}-workers
  namespace: {{ quote . }}
spec:
  podSelector:
    matchExpressions: [{key: inferpool.dev/pool, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
      from:
        {{- range list "router" "operator" }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels:
              {{- include "inferpool.selector" (list $ .) | nindent 14 }}
        {{- end }}
        {{- if $.Values.sidecar.enabled }}
        - podSelector:
            matchLabels: {inferpool.dev/sidecar: "true"}
          {{- with $.Values.sidecar.namespaces }}
          namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
          {{- else }}
          namespaceSelector: {}
          {{- end }}
        {{- end }}
        {{- range $.Values.networkPolicy.extraPeers }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
