groups:
  - name: trimtab
    rules:
      - alert: TrimtabServiceNotReady
        expr: max by (namespace, job) (sum without (reason) (trimtab_services{reason!~"UpToDate|Paused"})) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Load balancers do not match their Services.
          description: "{{ $value }} Service(s) are not ready. The message of their trimtab.dev/Ready condition says what to do."
      - alert: TrimtabNoHealthyBackend
        expr: max by (namespace, job) (trimtab_services_without_healthy_backend) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Load balancers have no healthy backend.
          description: "{{ $value }} Service(s) have a port on which no backend passes the cloud's check. Their trimtab.dev/BackendsHealthy condition gives the likely cause."
      - alert: TrimtabPausedForLong
        # The window keeps a change of leader from restarting the day.
        expr: max by (namespace, job) (max_over_time(trimtab_services{reason="Paused"}[10m])) > 0
        for: 24h
        labels:
          severity: warning
        annotations:
          summary: Services have been paused for a day.
          description: "{{ $value }} Service(s) are paused, so edits do not reach the cloud. Remove trimtab.dev/paused or --paused."
      - alert: TrimtabNoLeader
        expr: max by (namespace, job) (trimtab_leader) == 0 or absent(trimtab_leader)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No trimtab controller leads.
          description: Load balancers keep forwarding, but follow neither edits nor Nodes. Look at the controller's pods, their logs and their Leases, and check that they are scraped.
