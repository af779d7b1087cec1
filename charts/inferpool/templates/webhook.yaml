{{- if .Values.sidecar.enabled }}
{{- $certificate := include "inferpool.certificate" . | fromJson }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "inferpool.metadata" (list . "webhook") | nindent 2 }}
data: {{ toJson $certificate }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "inferpool.wideName" . }}-sidecar
webhooks:
  - name: sidecar.inferpool.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # A pod that asked for a sidecar must not start without one. No other pod is ever sent here.
    failurePolicy: Fail
    objectSelector:
      matchLabels: {inferpool.dev/sidecar: "true"}
    {{- with .Values.sidecar.namespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    clientConfig:
      caBundle: {{ get $certificate "ca.crt" }}
      service:
        name: {{ include "inferpool.name" . }}-operator
        namespace: {{ .Release.Namespace | quote }}
        path: /inject
{{- end }}
