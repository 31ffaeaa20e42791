{{- $own := .Values.modelWorker }}
{{- $vllm := .Values.vllm }}
{{- if and $vllm.enabled (hasPrefix "f7f5b7f5" $vllm.revision) (ne $vllm.model "google/diffusiongemma-26B-A4B-it") }}
{{- fail "vllm.revision is a commit of the default model: set it to one of yours" }}
{{- end }}
{{ include "jevfilter.deployment" (list . "model-worker" $own) }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds (ternary 30 10 $vllm.enabled) }}
      {{- if $vllm.enabled }}
      {{- /* A sidecar starts before the worker, and is stopped only after that has drained. */}}
      initContainers:
        - name: vllm
          restartPolicy: Always
          image: {{ $vllm.image | quote }}
          command: [vllm, serve]
          args:
            - {{ $vllm.model | quote }}
            - --revision={{ $vllm.revision }}
            - --host=127.0.0.1
            - --port=8000
            {{- with $vllm.args }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - {name: HOME, value: /home/vllm}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            - {name: DO_NOT_TRACK, value: "1"}
            {{- include "jevfilter.secrets" (list . "HF_TOKEN") | trim | nindent 12 }}
            {{- with $vllm.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- /* The kubelet cannot reach the pod's loopback, so the check runs inside, past any proxy. */}}
          {{- $check := list "python3" "-c" "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health')" }}
          startupProbe:
            exec: {command: {{ toJson $check }}}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: {{ div $own.startupSeconds 10 }}
          livenessProbe:
            exec: {command: {{ toJson $check }}}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{- toYaml $vllm.resources | nindent 12 }}
          securityContext:
            {{- /* The image's own unprivileged user. */}}
            runAsUser: 2000
            runAsGroup: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: vllm, mountPath: /home/vllm}
            - {name: shared-memory, mountPath: /dev/shm}
      {{- end }}
      containers:
        - name: model-worker
          {{- include "jevfilter.container" (list . $own) | nindent 10 }}
          command: [jevfilter, worker]
          args:
            {{- include "jevfilter.workerFlags" . | nindent 12 }}
            {{- if $vllm.enabled }}
            - --judge=vllm:http://127.0.0.1:8000?tokenizer={{ $vllm.model }}@{{ $vllm.revision }}
            {{- else }}
            - {{ printf "--judge=%s" $own.judge | quote }}
            {{- include "jevfilter.policies" (list . "--warm" $own.warm) | trim | nindent 12 }}
            {{- end }}
            {{- with $own.args }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            {{- include "jevfilter.secrets" (list . "JEVFILTER_REDIS" "JEVFILTER_REDIS_PASSWORD" "HF_TOKEN") | trim | nindent 12 }}
            {{- with $own.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- include "jevfilter.probes" (list 9464 "/readyz" $own.startupSeconds) | nindent 10 }}
      volumes:
        {{- include "jevfilter.volumes" (list . (ternary "" $own.cacheClaim $vllm.enabled)) | nindent 8 }}
        {{- if $vllm.enabled }}
        - name: vllm
          {{- include "jevfilter.storage" $own.cacheClaim | nindent 10 }}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: {{ $vllm.sharedMemory }}}
        {{- end }}
---
{{ include "jevfilter.disruptionBudget" (list . "model-worker") }}
{{- if $own.autoscaling.enabled }}
{{- /* How many workers the items would fill. Running ones count, or an empty queue would remove
the workers that keep it empty. */}}
{{- $pods := include "jevfilter.pods" (list . "model-worker") }}
{{- $waiting := printf "sum(max by (lane) (avg_over_time(jevfilter_queue_waiting%s[2m])))" $pods }}
{{- $running := printf "sum(avg_over_time(jevfilter_worker_running%s[2m]))" $pods }}
{{- $capacity := printf "max(jevfilter_worker_capacity%s and jevfilter_worker_ready == 1)" $pods }}
{{- $load := printf "(%s + %s) / %s" $waiting $running $capacity }}
---
{{ include "jevfilter.scaledObject" (list . "model-worker" $own.autoscaling $load) }}
{{- end }}
