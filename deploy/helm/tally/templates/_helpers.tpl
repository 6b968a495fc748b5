{{- define "tally.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}-tally
{{- end }}

{{/* No version is among them, since a Job's pods cannot change in an upgrade. */}}
{{- define "tally.labels" -}}
app.kubernetes.io/name: tally
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tally.secret" -}}
{{ .Values.tls.existingSecret | default (include "tally.name" .) }}
{{- end }}

{{/* Takes (list $ SHARD). */}}
{{- define "tally.address" -}}
{{- $name := include "tally.name" (first .) -}}
{{ $name }}-server-{{ last . }}.{{ $name }}:{{ (first .).Values.ports.grpc }}
{{- end }}

{{/* Users' words as a container's arguments, in which $(NAME) would be expanded. */}}
{{- define "tally.words" -}}
{{- range . }}
- {{ toString . | replace "$" "$$" | quote }}
{{- end }}
{{- end }}

{{- define "tally.daemonFlags" -}}
- --tls=/tls
- --health=[$(POD_IP)]:{{ .Values.ports.health }}
- --patience={{ .Values.patience }}
- --log-format={{ .Values.logFormat }}
{{- end }}

{{- define "tally.nodeFlags" -}}
- {{ printf "--out=%s" .Values.out | replace "$" "$$" | quote }}
- --servers={{ .Values.servers.count }}
- --advertise=[$(POD_IP)]:{{ .Values.ports.grpc }}
{{- if .Values.metrics.enabled }}
- --http=[$(POD_IP)]:{{ .Values.ports.metrics }}
{{- end }}
{{- if .Values.job }}
- /job/job.yaml
{{- end }}
{{- include "tally.words" .Values.servers.flags }}
{{- end }}

{{/* It ends with the rules, so that a Job can add one. */}}
{{- define "tally.jobPolicy" -}}
backoffLimit: {{ .Values.retries }}
# A new pod waits until the old one has let go of its name and its folder.
podReplacementPolicy: Failed
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    # SIGTERM: the pod was deleted.
    - action: Ignore
      onExitCodes: {operator: In, values: [143]}
{{- end }}

{{- define "tally.pod" -}}
restartPolicy: Never
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.serviceAccount }}
serviceAccountName: {{ quote . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes the values of the servers or of the workers. */}}
{{- define "tally.placement" -}}
{{- range $key, $value := pick . "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{- toYaml $value | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tally.container" -}}
image: {{ required "name the image, built from deploy/Dockerfile: --set image=REGISTRY/tally:TAG" .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* It ends with volumeMounts, so that a server can add one. */}}
{{- define "tally.daemon" -}}
{{ include "tally.container" . }}
command: [tally]
# A program may want to write where it starts.
workingDir: /tmp
terminationMessagePolicy: FallbackToLogsOnError
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  - {name: HOME, value: /tmp}
  # PyTorch asks for the user's name, and an image may have none for this id.
  - {name: USER, value: tally}
  - {name: TALLY_CACHE, value: /tmp/tally}
  {{- with .Values.env }}{{ toYaml . | nindent 2 }}{{ end }}
{{- with .Values.credentials }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
readinessProbe:
  grpc: {port: {{ .Values.ports.health }}}
  timeoutSeconds: 5
livenessProbe:
  grpc: {port: {{ .Values.ports.health }}}
  timeoutSeconds: 5
  failureThreshold: 12
volumeMounts:
  - {name: job, mountPath: /job, readOnly: true}
  - {name: tls, mountPath: /tls, readOnly: true}
  - {name: scratch, mountPath: /tmp}
  {{- if .Values.data }}
  - {name: data, mountPath: /data, readOnly: true}
  {{- end }}
{{- end }}

{{- define "tally.volumes" -}}
- name: job
  configMap: {name: {{ include "tally.name" . }}}
- name: tls
  secret: {secretName: {{ include "tally.secret" . | quote }}, defaultMode: 0440}
- name: scratch
  emptyDir: {}
{{- with deepCopy .Values.data }}
{{- /* Unless the source itself is read-only, fsGroup has the kubelet change every file in it. */}}
{{- range pick . "persistentVolumeClaim" "csi" "nfs" "iscsi" "fc" }}
{{- $_ := set . "readOnly" true }}
{{- end }}
- name: data
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
