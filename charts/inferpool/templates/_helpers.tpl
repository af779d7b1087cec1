{{/* The stem of every name. It leaves room for the longest suffix. */}}
{{- define "inferpool.name" -}}
{{- $name := ternary .Release.Name (printf "%s-inferpool" .Release.Name) (contains "inferpool" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{/* The stem for objects outside the release's namespace, where another release may have its name. */}}
{{- define "inferpool.wideName" -}}
{{ include "inferpool.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{/* Takes (list $ COMPONENT), as do the next two. */}}
{{- define "inferpool.selector" -}}
app.kubernetes.io/name: inferpool
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "inferpool.metadata" -}}
name: {{ include "inferpool.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "inferpool.selector" . | nindent 2 }}
{{- end }}

{{/* What the pods of the router and the operator have in common. */}}
{{- define "inferpool.pod" -}}
{{- $values := get (first .).Values (last .) -}}
serviceAccountName: {{ include "inferpool.name" (first .) }}-{{ last . }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* And their containers. */}}
{{- define "inferpool.container" -}}
image: {{ .Values.images.control | quote }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
startupProbe:
  {httpGet: {path: /ready, port: http}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 300}
readinessProbe:
  {httpGet: {path: /ready, port: http}, periodSeconds: 2, timeoutSeconds: 5}
livenessProbe:
  {httpGet: {path: /live, port: http}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
{{- end }}

{{/* The namespaces of pools, as a JSON list. [""] stands for all of them. */}}
{{- define "inferpool.poolNamespaces" -}}
{{- if and .Values.allNamespaces .Values.namespaces }}
{{- fail "set namespaces or allNamespaces, not both" }}
{{- end }}
{{- ternary (list "") (.Values.namespaces | default (list .Release.Namespace)) .Values.allNamespaces | toJson }}
{{- end }}

{{/* The same as flags, in a JSON list. */}}
{{- define "inferpool.namespaceFlags" -}}
{{- $flags := list }}
{{- range include "inferpool.poolNamespaces" . | fromJsonArray }}
{{- $flags = append $flags (ternary "--all-namespaces" (print "--namespace=" .) (empty .)) }}
{{- end }}
{{- toJson $flags }}
{{- end }}

{{- define "inferpool.keysSecret" -}}
{{ .Values.auth.existingSecret | default (print (include "inferpool.name" .) "-keys") }}
{{- end }}

{{- define "inferpool.operatorUrl" -}}
http://{{ include "inferpool.name" . }}-operator.{{ .Release.Namespace }}.svc:8081
{{- end }}

{{/*
A role and its binding: in `namespace`, or cluster-wide if that is empty.
Takes a dict of root, namespace, name, rules (YAML) and account (in the release's namespace).
With no account the binding has no subjects, and an upgrade leaves alone those that it was given.
*/}}
{{- define "inferpool.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := printf "%s-%s" (include "inferpool.wideName" .root) .name }}
{{- $metadata := ternary (dict "name" $name) (dict "name" $name "namespace" .namespace) (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
{{- with .account }}
subjects:
  - kind: ServiceAccount
    name: {{ include "inferpool.name" $.root }}-{{ . }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}

{{/*
The webhook's certificate, as the JSON data of a Secret: the one in the cluster, or else a new one.
It is remembered in the root context, so that every template gets the same.
*/}}
{{- define "inferpool.certificate" -}}
{{- if not .certificate }}
{{- $name := include "inferpool.name" . }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (print $name "-webhook")).data }}
{{- if not $data }}
{{- $host := printf "%s-operator.%s.svc" $name .Release.Namespace }}
{{- $authority := genCA "inferpool" 36500 }}
{{- $signed := genSignedCert "inferpool-operator" nil (list $host) 36500 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $signed.Cert) "tls.key" (b64enc $signed.Key) }}
{{- end }}
{{- $_ := set . "certificate" $data }}
{{- end }}
{{- toJson .certificate }}
{{- end }}
