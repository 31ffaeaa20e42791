{{/* The start of every name. It is short enough that pods' names keep their part's name whole. */}}
{{- define "jevfilter.name" -}}
{{- $name := ternary .Release.Name (printf "%s-jevfilter" .Release.Name) (contains "jevfilter" .Release.Name) -}}
{{- if gt (len $name) 35 -}}
{{- $name = printf "%s-%s" (trunc 28 $name) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "jevfilter.selector" -}}
app.kubernetes.io/name: jevfilter
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "jevfilter.labels" -}}
{{ include "jevfilter.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A Deployment, from its start to the pod's settings. Takes the root, a name, and its values. */}}
{{- define "jevfilter.deployment" -}}
{{- $root := index . 0 }}{{ $part := index . 1 }}{{ $own := index . 2 -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "jevfilter.name" $root }}-{{ $part }}
  labels: {{- include "jevfilter.labels" $root | nindent 4 }}
spec:
  {{- if not ($own.autoscaling).enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  {{- /* No worker is ready before the models have loaded. */}}
  progressDeadlineSeconds: {{ add $root.Values.modelWorker.startupSeconds 600 }}
  {{- with $own.rollingUpdate }}
  strategy:
    rollingUpdate: {{- toYaml . | nindent 6 }}
  {{- end }}
  selector:
    matchLabels: {{- include "jevfilter.selector" $root | nindent 6 }}
      app.kubernetes.io/component: {{ $part }}
  template:
    metadata:
      labels: {{- include "jevfilter.labels" $root | nindent 8 }}
        app.kubernetes.io/component: {{ $part }}
      {{- with $own.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- /* A Service named vllm would otherwise set VLLM_PORT, which vLLM reads. */}}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with $root.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick $own "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
{{- end }}

{{/* What every container of our image has. Takes the root, and its part's values. */}}
{{- define "jevfilter.container" -}}
{{- $root := index . 0 }}{{ $own := index . 1 }}{{ $image := $root.Values.image -}}
image: {{ required "set image.repository to where you pushed the image of docker/Dockerfile" $image.repository }}:{{ $image.tag | default $root.Chart.AppVersion }}
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{- toYaml $own.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: files, mountPath: /etc/jevfilter, readOnly: true}
  - {name: home, mountPath: /home/worker}
  - {name: tmp, mountPath: /tmp}
{{- end }}

{{/* Takes the root, and the claim for the home folder, or an empty string. */}}
{{- define "jevfilter.volumes" -}}
- name: files
  configMap: {name: {{ include "jevfilter.name" (index . 0) }}-files}
- name: tmp
  emptyDir: {}
- name: home
  {{- include "jevfilter.storage" (index . 1) | nindent 2 }}
{{- end }}

{{- define "jevfilter.storage" -}}
{{- if . }}persistentVolumeClaim: {claimName: {{ quote . }}}{{ else }}emptyDir: {}{{ end }}
{{- end }}

{{/* Variables from the Secret. Takes the root, and then their names. */}}
{{- define "jevfilter.secrets" -}}
{{- $secret := (first .).Values.secret }}
{{- range rest . }}
{{- $key := ternary "JEVFILTER_REDIS" . (eq . "JEVFILTER_JUDGE") }}
- name: {{ . }}
  valueFrom:
    secretKeyRef:
      name: {{ quote $secret }}
      key: {{ $key }}
      optional: {{ not (has $key (list "JEVFILTER_REDIS" "JEVFILTER_DATABASE")) }}
{{- end }}
{{- end }}

{{/* A flag for each policy. Takes the root, the flag, and the policies. */}}
{{- define "jevfilter.policies" -}}
{{- $files := (index . 0).Values.files }}{{ $flag := index . 1 }}
{{- range index . 2 }}
- {{ printf "%s=%s%s" $flag (ternary "/etc/jevfilter/" "" (hasKey $files .)) . | quote }}
{{- end }}
{{- end }}

{{/* The server and the moderation workers must agree on these. */}}
{{- define "jevfilter.moderationFlags" -}}
{{- include "jevfilter.policies" (list . "--policy" .Values.moderationPolicies) }}
{{- if hasKey .Values.files "tenants.toml" }}
- --tenants=/etc/jevfilter/tenants.toml
{{- end }}
{{- end }}

{{- define "jevfilter.workerFlags" -}}
- --metrics-host=0.0.0.0
- --metrics-port=9464
- --drain={{ .Values.drainSeconds }}
{{- end }}

{{/* Takes the port, the path for readiness, and the seconds allowed for starting. */}}
{{- define "jevfilter.probes" -}}
ports:
  - {name: http, containerPort: {{ index . 0 }}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: {{ div (index . 2) 5 }}
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: {{ index . 1 }}, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Takes the root, and a part's name. */}}
{{- define "jevfilter.disruptionBudget" -}}
{{- $root := index . 0 }}{{ $part := index . 1 -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "jevfilter.name" $root }}-{{ $part }}
  labels: {{- include "jevfilter.labels" $root | nindent 4 }}
spec:
  maxUnavailable: 1
  {{- /* While the model is down no worker is ready, which must not stop a node's drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "jevfilter.selector" $root | nindent 6 }}
      app.kubernetes.io/component: {{ $part }}
{{- end }}

{{/* Prometheus's selector for one part's pods. Takes the root, and the part's name. */}}
{{- define "jevfilter.pods" -}}
{{- $root := index . 0 -}}
{namespace="{{ $root.Release.Namespace }}", pod=~"{{ include "jevfilter.name" $root }}-{{ index . 1 }}-.+"}
{{- end }}

{{/* Takes the root, a part's name, its autoscaling values, and the query. */}}
{{- define "jevfilter.scaledObject" -}}
{{- $root := index . 0 }}{{ $own := index . 2 }}
{{- $name := printf "%s-%s" (include "jevfilter.name" $root) (index . 1) }}
{{- if gt (int $own.minReplicas) (int $own.maxReplicas) }}
{{- fail "autoscaling's minReplicas is above its maxReplicas" }}
{{- end -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}
  labels: {{- include "jevfilter.labels" $root | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ $own.minReplicas }}
  maxReplicaCount: {{ $own.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        {{- /* A model takes minutes to load, and the backlog stays high meanwhile. */}}
        scaleUp:
          policies: [{type: Pods, value: 1, periodSeconds: 120}]
        scaleDown:
          stabilizationWindowSeconds: 600
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "autoscaling needs monitoring.prometheusUrl" $root.Values.monitoring.prometheusUrl | quote }}
        query: {{ index . 3 | quote }}
        threshold: {{ $own.target | quote }}
        {{- /* No data is an error, which keeps the replicas. Read as 0, it would remove them. */}}
        ignoreNullValues: "false"
{{- end }}
