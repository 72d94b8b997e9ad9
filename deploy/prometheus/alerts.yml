# For a Prometheus that scrapes a hub or a site, started with --metrics, under job="esnfed".
groups:
  - name: esnfed
    rules:
      # A site starts itself afresh after each run, so a few missed scrapes mean nothing.
      - alert: EsnfedDown
        expr: up{job="esnfed"} == 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} is not running. Read its log, and start it."
      - alert: EsnfedSiteAway
        expr: esnfed_site_state{state!="connected"} == 1
        for: 1h
        annotations:
          summary: "{{ $labels.site }} is {{ $labels.state }}. `esnfed hub status` says what to do."
      - alert: EsnfedHubUnreachable
        expr: esnfed_connected == 0
        for: 1h
        annotations:
          summary: "{{ $labels.instance }} cannot reach the hub. Its log says why."
      - alert: EsnfedRunFailed
        expr: esnfed_last_run_failed == 1
        annotations:
          summary: "The latest run gave no model. `esnfed hub runs` says why."
      - alert: EsnfedModelStale
        expr: time() - esnfed_last_model_timestamp_seconds > 35 * 86400
        annotations:
          summary: "{{ $labels.instance }} has had no new model for 35 days. Check the schedule."
      - alert: EsnfedDiskNearlyFull
        expr: esnfed_disk_nearly_full == 1
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full. Run `esnfed prune`."
      - alert: EsnfedCertificateExpiring
        expr: esnfed_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        annotations:
          summary: "The hub's certificate has under 30 days left. Run `esnfed hub renew`."
      - alert: EsnfedBudgetLow
        expr: esnfed_privacy_runs_left < 3
        annotations:
          summary: "{{ $labels.instance }} has privacy budget for {{ $value }} more runs."
      - alert: EsnfedFolderUnreadable
        expr: esnfed_folder_unreadable == 1
        annotations:
          summary: "A file of {{ $labels.instance }} is damaged. Its log names the file."
