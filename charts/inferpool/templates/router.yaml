{{- $self := list . "router" }}
{{- /* New connections keep coming until every node has heard that a pod is leaving. */}}
{{- $lingerSeconds := 5 }}
{{- $flags := list "router" "--host=0.0.0.0"
  (print "--drain-seconds=" (int .Values.router.drainSeconds))
  (print "--linger-seconds=" $lingerSeconds)
  (print "--operator-url=" (include "inferpool.operatorUrl" .))
  "--operator-token-file=/var/run/secrets/inferpool.dev/operator-token" }}
{{- if .Values.auth.enabled }}
{{- $flags = append $flags "--keys=/etc/inferpool/keys/keys.json" }}
{{- end }}
{{- with .Values.tracing.endpoint }}
{{- $flags = append $flags (print "--otlp-endpoint=" .) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "inferpool.metadata" $self | nindent 2 }}
  {{- with .Values.router.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.router.service.type }}
  selector:
    {{- include "inferpool.selector" $self | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "inferpool.metadata" $self | nindent 2 }}
spec:
  replicas: {{ .Values.router.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  selector:
    matchLabels:
      {{- include "inferpool.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "inferpool.selector" $self | nindent 8 }}
      {{- with .Values.router.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "inferpool.pod" $self | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $lingerSeconds .Values.router.drainSeconds 5 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "inferpool.selector" $self | nindent 14 }}
      containers:
        - name: router
          args: {{ concat $flags (include "inferpool.namespaceFlags" . | fromJsonArray) .Values.router.args | toJson }}
          ports:
            - {name: http, containerPort: 8080}
          resources: {{ toJson .Values.router.resources }}
          {{- include "inferpool.container" . | nindent 10 }}
          volumeMounts:
            - {name: operator-token, mountPath: /var/run/secrets/inferpool.dev, readOnly: true}
            {{- if .Values.auth.enabled }}
            - {name: api-keys, mountPath: /etc/inferpool/keys, readOnly: true}
            {{- end }}
      volumes:
        {{- if .Values.auth.enabled }}
        - {name: api-keys, secret: {secretName: {{ include "inferpool.keysSecret" . | quote }}}}
        {{- end }}
        - name: operator-token
          projected:
            sources:
              - serviceAccountToken: {path: operator-token, audience: inferpool-operator}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "inferpool.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "inferpool.selector" $self | nindent 6 }}
