# Prometheus loads this file as it is. Each namespace counts as one installation.
groups:
  - name: jevfilter
    rules:
      # A dead worker reports nothing, so this and the next compare with the last day.
      - alert: JevfilterNoModelWorker
        expr: >-
          max by (namespace) (max_over_time(jevfilter_worker_ready[1d]))
          unless max by (namespace) (jevfilter_worker_ready) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No model worker is ready, so nothing is judged.
          description: A worker's /readyz says whether it lacks Redis or its model.

      - alert: JevfilterNoModerationWorker
        expr: >-
          max by (namespace) (max_over_time(jevfilter_moderation_ready[1d]))
          unless max by (namespace) (jevfilter_moderation_ready) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No moderation worker is ready, so posts wait.
          description: A worker's /readyz says whether it lacks Redis, the database or the judge.

      - alert: JevfilterQueueSlow
        expr: max by (namespace) (jevfilter_queue_oldest_wait_seconds{lane="interactive"}) > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Interactive items wait over 2 seconds for a model.
          description: Add model workers.

      - alert: JevfilterQueueRefusing
        expr: max by (namespace) (increase(jevfilter_queue_refused_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A lane or a tenant's quota is full, and items were refused.
          description: Add model workers, or raise --queue-mb or --quota-mb.

      # The series starts at the first such item, which `increase` alone would miss.
      - alert: JevfilterItemsSetAside
        expr: >-
          sum by (namespace) (
            increase(jevfilter_items_total{outcome="set_aside"}[10m]) > 0
            or (jevfilter_items_total{outcome="set_aside"}
              unless jevfilter_items_total{outcome="set_aside"} offset 10m)
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Items were malformed, or broke the judge.
          description: The command `jevfilter status` counts them by reason.

      - alert: JevfilterDrift
        expr: max by (namespace, policy, rule) (jevfilter_drifted) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The scores of {{ $labels.rule }} in {{ $labels.policy }} have drifted.
          description: Calibrate again, on recent rows.

      - alert: JevfilterModerationBacklog
        expr: max by (namespace) (jevfilter_moderation_backlog) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1,000 posts wait for a verdict.
          description: Add model workers if they are full, and otherwise moderation workers.

      - alert: JevfilterReviewsOverdue
        expr: max by (namespace) (jevfilter_moderation_reviews_oldest_seconds) > 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A post has waited over a day for a reviewer.
          description: The command `jevfilter audit summary` counts what waits.

      - alert: JevfilterDeadLetters
        expr: sum by (namespace) (increase(jevfilter_moderation_items_total{outcome="rejected"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Posts were rejected, and have no verdict.
          description: See `jevfilter dead-letters list`.

      - alert: JevfilterWebhooksFailing
        expr: sum by (namespace) (rate(jevfilter_moderation_webhooks_total{outcome="failed"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Webhooks have been failing for half an hour.
          description: They are retried. See the moderation workers' log.

      - alert: JevfilterBrokenSettings
        expr: max by (namespace) (jevfilter_moderation_broken_settings) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An edit of a policy or of the tenants file was refused.
          description: The old one is in force, but a new worker may not start. The log names the line.

      - alert: JevfilterServerErrors
        expr: >-
          sum by (namespace) (rate(jevfilter_http_seconds_count{status=~"5.."}[5m]))
          / sum by (namespace) (rate(jevfilter_http_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of the server's requests fail.
          description: Its /readyz says whether it lacks the judge or the database.
