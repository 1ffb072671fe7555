groups:
  - name: shardfeed
    rules:
      # Of the last five minutes. shardfeed_rank_wait_ratio is of the whole run, in which a late stall drowns.
      - alert: ShardfeedRankStalled
        expr: |
          sum without (cause) (rate(shardfeed_rank_wait_seconds_total[5m]))
            / rate(shardfeed_rank_seconds_total[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Rank {{ $labels.rank }} of {{ $labels.job_name }} waits for data {{ $value | humanizePercentage }} of the time
          description: "`shardfeed status` on {{ $labels.instance }} says what it waits for."
      - alert: ShardfeedDownloadStuck
        expr: |
          shardfeed_downloads_arriving > 0
            and rate(shardfeed_origin_bytes_total[5m]) + rate(shardfeed_peer_bytes_total[5m]) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: No byte of its downloads has reached {{ $labels.instance }} for five minutes
      - alert: ShardfeedPreparationFailed
        expr: shardfeed_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot prepare its dataset"
          description: /readyz gives the cause.
      - alert: ShardfeedDamageFound
        expr: increase(shardfeed_repairs_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps finding damaged files"
          description: They were repaired. Check the cache's disk.
