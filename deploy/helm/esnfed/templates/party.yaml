{{- $role := .Values.role }}
{{- if not (has $role (list "hub" "site")) }}{{ fail "Set role to hub or site." }}{{ end }}
{{- $init := list }}
{{- $start := list $role "start" $role "--json-logs" }}
{{- if eq $role "hub" }}
  {{- $init = list "--host" (required "Set hub.host to the name that sites dial." .Values.hub.host) }}
  {{- if .Values.hub.allowAbsences }}{{ $init = append $init "--allow-absences" }}{{ end }}
  {{- $start = append $start "--unix-socket" }}
{{- else }}
  {{- $init = list "--name" (.Values.site.name | default .Release.Name) }}
  {{- range $option, $column := pick .Values.site "entity" "series" "customer" }}
    {{- if $column }}{{ $init = append $init (printf "--%s=%v" $option $column) }}{{ end }}
  {{- end }}
  {{- $start = append $start .Values.site.table }}
{{- end }}
{{- with .Values.metricsPort }}{{ $start = append $start (printf "--metrics=0.0.0.0:%v" .) }}{{ end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}
  selector:
    matchLabels: { app.kubernetes.io/name: esnfed, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
  template:
    metadata:
      labels: { app.kubernetes.io/name: esnfed, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
    spec:
      {{- include "esnfed.pod" . | nindent 6 }}
      hostAliases: {{ toJson .Values.hostAliases }}
      initContainers:
        - name: init
          {{- include "esnfed.container" . | nindent 10 }}
          # The image holds compiled kernels, and Numba reads a cache only where it can write.
          command: [sh, -c, 'cp -r /kit/cache /tmp && { [ -e hub/hub.toml -o -e site/card.toml ] || esnfed "$@"; }', sh]
          args: {{ toJson (concat (list $role "init" $role) $init) }}
      containers:
        - name: {{ $role }}
          {{- include "esnfed.container" . | nindent 10 }}
          {{- if .Values.site.dataClaim }}
            - { name: data, mountPath: /data, readOnly: true }
          {{- end }}
          args: {{ toJson $start }}
          {{- with .Values.metricsPort }}
          ports: [{ name: metrics, containerPort: {{ . }} }]
          {{- end }}
          {{- if eq $role "hub" }}
          # Not `hub status`: a hub whose disk is filling must stay reachable.
          startupProbe: { tcpSocket: { port: 9092 }, periodSeconds: 2, failureThreshold: 150 }
          livenessProbe: { tcpSocket: { port: 9092 }, periodSeconds: 30, timeoutSeconds: 10 }
          {{- else }}
          # A new site stays up for its operator, until it has a roster.
          command:
            - sh
            - -c
            - trap exit TERM; until [ -e site/roster.toml ]; do sleep 1; done; exec esnfed "$@"
            - sh
          # There is no liveness probe, because a restart cures neither a full disk nor an absent hub.
          readinessProbe: { exec: { command: [esnfed, site, status, site] }, periodSeconds: 30, timeoutSeconds: 30 }
          {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- with .Values.site.dataClaim }}
        - { name: data, persistentVolumeClaim: { claimName: {{ quote . }}, readOnly: true } }
        {{- end }}
  # A site that waits for its roster is not ready, which must not hold up a change of values.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: { name: folder }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: { requests: { storage: {{ .Values.storage.size }} } }
