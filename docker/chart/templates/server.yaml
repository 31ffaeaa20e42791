{{- $own := .Values.server }}
{{- if $own.enabled }}
{{ include "jevfilter.deployment" (list . "server" $own) }}
      {{- /* The pause before SIGTERM, the server's 25 seconds of draining, and a margin. */}}
      terminationGracePeriodSeconds: 40
      initContainers:
        {{- /* Once any key has existed, every call needs one. Nobody sees this key, and it is
        revoked at once. Adding it fails if another pod is between the two steps, which is fine. */}}
        - name: require-keys
          {{- include "jevfilter.container" (list . $own) | nindent 10 }}
          command:
            - sh
            - -c
            - jevfilter keys add install-placeholder >/dev/null; jevfilter keys revoke install-placeholder
          env:
            {{- include "jevfilter.secrets" (list . "JEVFILTER_DATABASE") | trim | nindent 12 }}
            {{- with $own.env }}{{ toYaml . | nindent 12 }}{{ end }}
      containers:
        - name: server
          {{- include "jevfilter.container" (list . $own) | nindent 10 }}
          command: [jevfilter, serve]
          args:
            - --host=0.0.0.0
            - --port=8080
            {{- include "jevfilter.moderationFlags" . | trim | nindent 12 }}
            {{- include "jevfilter.policies" (list . "--filter-policy" .Values.filterPolicies) | trim | nindent 12 }}
            {{- with $own.args }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            {{- include "jevfilter.secrets" (list . "JEVFILTER_JUDGE" "JEVFILTER_REDIS" "JEVFILTER_REDIS_PASSWORD" "JEVFILTER_DATABASE") | trim | nindent 12 }}
            {{- with $own.trustedProxies }}
            - name: FORWARDED_ALLOW_IPS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with $own.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- /* Not /readyz, which fails on every server at once when the model is down. They
          should go on taking posts and serving reviewers. */}}
          {{- include "jevfilter.probes" (list 8080 "/healthz" 300) | nindent 10 }}
          lifecycle:
            {{- /* Proxies take a moment to learn that the pod is going. */}}
            preStop:
              exec: {command: [sleep, "5"]}
      volumes: {{- include "jevfilter.volumes" (list . "") | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "jevfilter.name" . }}-server
  labels: {{- include "jevfilter.labels" . | nindent 4 }}
spec:
  type: {{ $own.service.type }}
  selector: {{- include "jevfilter.selector" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: {{ $own.service.port }}, targetPort: http}
---
{{ include "jevfilter.disruptionBudget" (list . "server") }}
{{- end }}
