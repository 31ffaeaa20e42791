{{- $own := .Values.moderationWorker }}
{{- if $own.enabled }}
{{ include "jevfilter.deployment" (list . "moderation-worker" $own) }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 10 }}
      containers:
        - name: moderation-worker
          {{- include "jevfilter.container" (list . $own) | nindent 10 }}
          command: [jevfilter, moderation-worker]
          args:
            {{- include "jevfilter.workerFlags" . | nindent 12 }}
            {{- include "jevfilter.moderationFlags" . | trim | nindent 12 }}
            {{- with $own.args }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            {{- include "jevfilter.secrets" (list . "JEVFILTER_JUDGE" "JEVFILTER_REDIS" "JEVFILTER_REDIS_PASSWORD" "JEVFILTER_DATABASE" "JEVFILTER_WEBHOOK_SECRET") | trim | nindent 12 }}
            {{- with $own.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- include "jevfilter.probes" (list 9464 "/readyz" 300) | nindent 10 }}
      volumes: {{- include "jevfilter.volumes" (list . "") | nindent 8 }}
---
{{ include "jevfilter.disruptionBudget" (list . "moderation-worker") }}
{{- if $own.autoscaling.enabled }}
{{- $pods := include "jevfilter.pods" (list . "moderation-worker") }}
{{- $backlog := printf "max(jevfilter_moderation_backlog%s)" $pods }}
---
{{ include "jevfilter.scaledObject" (list . "moderation-worker" $own.autoscaling $backlog) }}
{{- end }}
{{- end }}
