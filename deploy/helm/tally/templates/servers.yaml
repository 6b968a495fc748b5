{{- if not .Values.out }}
{{- $name := include "tally.name" . }}
{{- $shards := until (int .Values.servers.count) }}
{{- $cluster := list }}
{{- range $shards }}{{ $cluster = append $cluster (include "tally.address" (list $ .)) }}{{ end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "tally.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tally.labels" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    - {name: grpc, port: {{ .Values.ports.grpc }}}
{{- range $shard := $shards }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-server-{{ $shard }}
  labels: {{- include "tally.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $.Values.servers.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $.Values.servers.storage }}}
---
# A Job, since a StatefulSet's pods never end.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-server-{{ $shard }}
  labels: {{- include "tally.labels" $ | nindent 4 }}
spec:
  {{- include "tally.jobPolicy" $ | nindent 2 }}
      # The input is wrong, and will be next time.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels:
        {{- include "tally.labels" $ | nindent 8 }}
        app.kubernetes.io/component: server
    spec:
      hostname: {{ $name }}-server-{{ $shard }}
      subdomain: {{ $name }}
      # For the checkpoint that it takes when it is evicted.
      terminationGracePeriodSeconds: 120
      {{- include "tally.pod" $ | nindent 6 }}
      {{- with include "tally.placement" $.Values.servers }}{{ trim . | nindent 6 }}{{ end }}
      containers:
        - name: server
          args:
            - server
            - --shard={{ $shard }}
            - --cluster={{ join "," $cluster }}
            - --listen=[$(POD_IP)]:{{ $.Values.ports.grpc }}
            - --out=/state/run
            {{- include "tally.daemonFlags" $ | nindent 12 }}
            {{- if eq $shard 0 }}
            - --http={{ $.Values.ports.page }}
            {{- if $.Values.metrics.enabled }}
            - --http=[$(POD_IP)]:{{ $.Values.ports.metrics }}
            {{- end }}
            {{- if not (regexMatch "--linger" (toJson $.Values.servers.flags)) }}
            - --linger=20s
            {{- end }}
            {{- if $.Values.job }}
            - /job/job.yaml
            {{- end }}
            {{- end }}
            {{- with $.Values.servers.flags }}{{ include "tally.words" . | trim | nindent 12 }}{{ end }}
          ports:
            - {name: grpc, containerPort: {{ $.Values.ports.grpc }}}
            {{- if and (eq $shard 0) $.Values.metrics.enabled }}
            - {name: metrics, containerPort: {{ $.Values.ports.metrics }}}
            {{- end }}
          resources: {{- toYaml $.Values.servers.resources | nindent 12 }}
          {{- include "tally.daemon" $ | nindent 10 }}
            - {name: state, mountPath: /state}
      volumes:
        {{- include "tally.volumes" $ | nindent 8 }}
        - name: state
          persistentVolumeClaim: {claimName: {{ $name }}-server-{{ $shard }}}
{{- end }}
{{- end }}
