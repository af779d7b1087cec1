{{- if and .Values.modelCache.hostPath .Values.modelCache.claimName }}
{{- fail "set modelCache.hostPath or modelCache.claimName, not both" }}
{{- end }}
{{- $self := list . "operator" }}
{{- $name := include "inferpool.name" . }}
{{- $namespaceFlags := include "inferpool.namespaceFlags" . | fromJsonArray }}
{{- $settings := pick .Values "images" "imagePullSecrets" "modelCache" "workerEnv" "workers" }}
{{- $flags := list "operator" "--host=0.0.0.0" "--settings=/etc/inferpool/settings/settings.yaml" }}
{{- if .Values.auth.enabled }}
{{- $routers := print "app.kubernetes.io/name=inferpool,app.kubernetes.io/component=router,app.kubernetes.io/instance=" .Release.Name }}
{{- $auth := dict "secret" (include "inferpool.keysSecret" .) "routers" $routers }}
{{- if not .Values.auth.existingSecret }}
{{- $_ := set $auth "firstKeySecret" (print $name "-first-key") }}
{{- end }}
{{- $_ := set $settings "auth" $auth }}
{{- end }}
{{- $tracingFlags := list }}
{{- with .Values.tracing.endpoint }}
{{- $tracingFlags = list (print "--otlp-endpoint=" .) }}
{{- $_ := set $settings "workerEnv" (prepend $.Values.workerEnv (dict "name" "INFERPOOL_OTLP_ENDPOINT" "value" .)) }}
{{- end }}
{{- $certificate := "" }}
{{- if .Values.sidecar.enabled }}
{{- $sidecar := pick .Values.sidecar "namespaces" "resources" }}
{{- $_ := set $sidecar "args" (concat $namespaceFlags $tracingFlags .Values.sidecar.args) }}
{{- $_ = set $sidecar "binding" (print (include "inferpool.wideName" .) "-sidecar") }}
{{- $_ = set $sidecar "operatorUrl" (include "inferpool.operatorUrl" .) }}
{{- $_ = set $settings "sidecar" $sidecar }}
{{- $flags = append $flags "--tls-dir=/etc/inferpool/tls" }}
{{- $certificate = get (include "inferpool.certificate" . | fromJson) "tls.crt" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "inferpool.metadata" $self | nindent 2 }}
data:
  settings.yaml: |
    {{- toYaml $settings | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "inferpool.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "inferpool.selector" $self | nindent 4 }}
  ports:
    - {name: http, port: 8081, targetPort: http}
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "inferpool.metadata" $self | nindent 2 }}
spec:
  # Never two at once: with different settings, they would undo each other's work.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "inferpool.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "inferpool.selector" $self | nindent 8 }}
      annotations:
        {{- $digest := dict "inferpool.dev/settings-digest" (print (toJson $settings) $certificate | sha256sum) }}
        {{- merge $digest .Values.operator.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "inferpool.pod" $self | nindent 6 }}
      containers:
        - name: operator
          args: {{ concat $flags $namespaceFlags .Values.operator.args | toJson }}
          ports:
            - {name: http, containerPort: 8081}
            - {name: webhook, containerPort: 8443}
          resources: {{ toJson .Values.operator.resources }}
          {{- include "inferpool.container" . | nindent 10 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/inferpool/settings, readOnly: true}
            {{- if .Values.sidecar.enabled }}
            - {name: tls, mountPath: /etc/inferpool/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ $name }}-operator}}
        {{- if .Values.sidecar.enabled }}
        - {name: tls, secret: {secretName: {{ $name }}-webhook}}
        {{- end }}
