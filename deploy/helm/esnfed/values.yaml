role: "" # hub or site
image: esnfed-flower # built from deploy/Dockerfile
imagePullPolicy: IfNotPresent

# The volume for the party's folder: keys, ledger, audit log and runs. It outlives `helm uninstall`.
storage:
  size: 10Gi
  className: null # the cluster's default

resources:
  requests: { cpu: 100m, memory: 512Mi }
  limits: { cpu: "4", memory: 4Gi }

metricsPort: null # Prometheus metrics are off unless it is set
env: [] # such as https_proxy
hostAliases: []

# Only a new folder is made from host, allowAbsences, name and the unit. Later, use the commands and policy.toml.
hub:
  host: "" # the name that sites dial
  allowAbsences: false
  serviceType: ClusterIP
  job: "" # --set-file hub.job=job.toml adds a CronJob that trains it
  schedule: "0 2 5 * *"

site:
  name: "" # by default the release's
  entity: ""
  series: ""
  customer: ""
  dataClaim: "" # a PersistentVolumeClaim, mounted read-only at /data
  table: /data/table.parquet
