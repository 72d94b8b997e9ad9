{{- if eq .Values.role "hub" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  type: {{ .Values.hub.serviceType }}
  selector: { app.kubernetes.io/name: esnfed, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
  ports:
    - { name: fleet, port: 9092 }
    - { name: stream, port: 9093 }
{{- if .Values.hub.job }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-job
data:
  job.toml: {{ toJson .Values.hub.job }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ .Release.Name }}-train
spec:
  schedule: {{ .Values.hub.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # Four tries at most: a private run that fails half way has spent its budget.
      backoffLimit: 3
      # 75 means that the hub or a site is away. Any other failure needs a person.
      podFailurePolicy:
        rules:
          - { action: FailJob, onExitCodes: { operator: NotIn, values: [75] } }
      template:
        spec:
          {{- include "esnfed.pod" . | nindent 10 }}
          restartPolicy: Never
          # It reaches the hub through a socket on the hub's volume, so it must run on the hub's node.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: { app.kubernetes.io/name: esnfed, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
          containers:
            - name: train
              {{- include "esnfed.container" . | nindent 14 }}
                - { name: job, mountPath: /etc/esnfed, readOnly: true }
              args: [train, hub, /etc/esnfed/job.toml, --out, latest, --wait, "300"]
          volumes:
            - { name: folder, persistentVolumeClaim: { claimName: folder-{{ .Release.Name }}-0 } }
            - { name: tmp, emptyDir: {} }
            - { name: job, configMap: { name: {{ .Release.Name }}-job } }
{{- end }}
{{- end }}
