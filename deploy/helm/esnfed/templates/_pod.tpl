{{/* What the party's pod and the training pod share. The user is the image's. */}}
{{- define "esnfed.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise each start would make the private keys readable by the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "esnfed.container" -}}
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
resources: {{ toJson .Values.resources }}
workingDir: /var/lib/esnfed
env: {{ toJson (prepend .Values.env (dict "name" "NUMBA_CACHE_DIR" "value" "/tmp/cache")) }}
volumeMounts:
  - { name: folder, mountPath: /var/lib/esnfed }
  - { name: tmp, mountPath: /tmp }
{{- end }}
