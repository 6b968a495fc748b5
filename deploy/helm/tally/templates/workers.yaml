{{- $role := ternary "worker" "node" (empty .Values.out) }}
{{- $workers := deepCopy .Values.workers }}
{{- if $workers.gpus }}
{{- $_ := merge $workers.resources (dict "limits" (dict "nvidia.com/gpu" $workers.gpus)) }}
{{- $_ := set $workers "tolerations" (append $workers.tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists")) }}
{{- end }}
{{- if $workers.spot }}
{{- range list "cloud.google.com/gke-spot" "kubernetes.azure.com/scalesetpriority" }}
{{- $_ := set $workers "tolerations" (append $workers.tolerations (dict "key" . "operator" "Exists")) }}
{{- end }}
{{- end }}
# Without `completions`, a Job replaces its pods until one exits with 0. A worker does that only
# when the job is over. With `out`, each is a node, and this is the only workload.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "tally.name" . }}-{{ $role }}s
  labels: {{- include "tally.labels" . | nindent 4 }}
spec:
  parallelism: {{ $workers.count }}
  {{- include "tally.jobPolicy" . | nindent 2 }}
      {{- if not .Values.out }}
      # This worker is refused, perhaps for its node's GPU. To fail the Job would end all the others.
      - action: Ignore
        onExitCodes: {operator: In, values: [2]}
      {{- end }}
  template:
    metadata:
      labels:
        {{- include "tally.labels" . | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
    spec:
      {{- if .Values.out }}
      # For the checkpoint that it takes when it is evicted.
      terminationGracePeriodSeconds: 120
      {{- end }}
      {{- include "tally.pod" . | nindent 6 }}
      {{- with include "tally.placement" $workers }}{{ trim . | nindent 6 }}{{ end }}
      containers:
        - name: {{ $role }}
          args:
            - {{ $role }}
            {{- if .Values.out }}
            {{- include "tally.nodeFlags" . | nindent 12 }}
            {{- else }}
            - --join={{ include "tally.address" (list . 0) }}
            {{- end }}
            - --device={{ ternary "cuda" "cpu" (gt (int $workers.gpus) 0) }}
            {{- include "tally.daemonFlags" . | nindent 12 }}
            {{- with $workers.flags }}{{ include "tally.words" . | trim | nindent 12 }}{{ end }}
            {{- with .Values.program }}
            - --
            {{- include "tally.words" . | trim | nindent 12 }}
            {{- end }}
          {{- if and .Values.out .Values.metrics.enabled }}
          ports:
            - {name: metrics, containerPort: {{ .Values.ports.metrics }}}
          {{- end }}
          resources: {{- toYaml $workers.resources | nindent 12 }}
          {{- include "tally.daemon" . | nindent 10 }}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        {{- include "tally.volumes" . | nindent 8 }}
        # A pod's own 64 MiB are too few for NCCL, or for PyTorch's loaders.
        - name: shared-memory
          emptyDir: {medium: Memory}
