{{- $own := .Values.monitoring }}
{{- if $own.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "jevfilter.name" . }}
  labels: {{- include "jevfilter.labels" . | nindent 4 }}
    {{- with $own.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "jevfilter.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s}
{{- end }}
{{- if $own.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "jevfilter.name" . }}
  labels: {{- include "jevfilter.labels" . | nindent 4 }}
    {{- with $own.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $own.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "jevfilter.name" . }}-dashboard
  labels: {{- include "jevfilter.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  jevfilter.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
