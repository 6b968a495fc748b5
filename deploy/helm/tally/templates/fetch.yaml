{{- if and .Values.fetch (not .Values.out) }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "tally.name" . }}-fetch
  labels: {{- include "tally.labels" . | nindent 4 }}
spec:
  terminationGracePeriodSeconds: 0
  {{- include "tally.pod" . | nindent 2 }}
  {{- with include "tally.placement" .Values.servers }}{{ trim . | nindent 2 }}{{ end }}
  containers:
    - name: fetch
      {{- include "tally.container" . | nindent 6 }}
      command: [sleep, "3600"]
      resources:
        requests: {cpu: 100m, memory: 64Mi}
      volumeMounts:
        - {name: state, mountPath: /state, readOnly: true}
  volumes:
    - name: state
      persistentVolumeClaim: {claimName: {{ include "tally.name" . }}-server-0}
{{- end }}
