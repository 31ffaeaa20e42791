apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "jevfilter.name" . }}-files
  labels: {{- include "jevfilter.labels" . | nindent 4 }}
data: {{- toYaml .Values.files | nindent 2 }}
