{{- define "inferpool.readerRules" -}}
- {apiGroups: [inferpool.dev], resources: [inferencepools], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- end }}

{{- define "inferpool.operatorRules" -}}
- {apiGroups: [inferpool.dev], resources: [inferencepools], verbs: [get, list, watch]}
- {apiGroups: [inferpool.dev], resources: [inferencepools/status, inferencepools/finalizers], verbs: [update]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, update]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, update]}
- {apiGroups: [""], resources: [services, configmaps], verbs: [get, list, watch, create, update]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if .Values.auth.enabled }}
# Its copy of the key hashes. Kubernetes cannot limit `create` to a name.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "inferpool.keysSecret" . | quote }}], verbs: [get, update]}
{{- end }}
{{- if .Values.sidecar.enabled }}
{{- $roles := ternary "clusterrole" "role" .Values.allNamespaces }}
# It says who is in the sidecars' binding, and can touch no other.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [{{ $roles }}bindings]
  resourceNames: [{{ include "inferpool.wideName" . }}-sidecar]
  verbs: [get, patch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [{{ $roles }}s]
  resourceNames: [{{ include "inferpool.wideName" . }}-sidecar]
  verbs: [bind]
{{- end }}
{{- end }}

{{- define "inferpool.keyRules" -}}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "inferpool.keysSecret" . | quote }}], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list, patch]}
{{- if not .Values.auth.existingSecret }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "inferpool.name" . }}-first-key], verbs: [get, update]}
{{- end }}
{{- end }}

{{- define "inferpool.reviewRules" -}}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- range list "operator" "router" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "inferpool.metadata" (list $ .) | nindent 2 }}
{{- end }}

{{- $read := include "inferpool.readerRules" . }}
{{- range include "inferpool.poolNamespaces" . | fromJsonArray }}
{{- include "inferpool.grant" (dict "root" $ "namespace" . "name" "operator" "account" "operator" "rules" (include "inferpool.operatorRules" $)) }}
{{- include "inferpool.grant" (dict "root" $ "namespace" . "name" "router" "account" "router" "rules" $read) }}
{{- if $.Values.sidecar.enabled }}
{{- include "inferpool.grant" (dict "root" $ "namespace" . "name" "sidecar" "rules" $read) }}
{{- end }}
{{- end }}

{{- /* To make the first key, and to have routers fetch changed ones at once. */}}
{{- if .Values.auth.enabled }}
{{- include "inferpool.grant" (dict "root" $ "namespace" .Release.Namespace "name" "keys" "account" "operator" "rules" (include "inferpool.keyRules" .)) }}
{{- end }}

{{- /* To check who reports demand. */}}
{{- include "inferpool.grant" (dict "root" $ "namespace" "" "name" "reviews" "account" "operator" "rules" (include "inferpool.reviewRules" .)) }}

{{- /* To find the service accounts of pods that have a sidecar. */}}
{{- if .Values.sidecar.enabled }}
{{- range .Values.sidecar.namespaces | default (list "") }}
{{- include "inferpool.grant" (dict "root" $ "namespace" . "name" "applications" "account" "operator" "rules" `- {apiGroups: [""], resources: [pods], verbs: [list, watch]}`) }}
{{- end }}
{{- end }}
