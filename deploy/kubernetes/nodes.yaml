# Made by render.sh from the chart. docs/kubernetes.md says how to use it.
---
# Without `completions`, a Job replaces its pods until one exits with 0. A worker does that only
# when the job is over. With `out`, each is a node, and this is the only workload.
apiVersion: batch/v1
kind: Job
metadata:
  name: demo-tally-nodes
  labels:
    app.kubernetes.io/name: tally
    app.kubernetes.io/instance: "demo"
spec:
  parallelism: 2
  backoffLimit: 6
  # A new pod waits until the old one has let go of its name and its folder.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # SIGTERM: the pod was deleted.
      - action: Ignore
        onExitCodes: {operator: In, values: [143]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tally
        app.kubernetes.io/instance: "demo"
        app.kubernetes.io/component: node
    spec:
      # For the checkpoint that it takes when it is evicted.
      terminationGracePeriodSeconds: 120
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: node
          args:
            - node
            - "--out=s3://BUCKET/run"
            - --servers=1
            - --advertise=[$(POD_IP)]:7070
            - /job/job.yaml
            - --device=cpu
            - --tls=/tls
            - --health=[$(POD_IP)]:7071
            - --patience=30m
            - --log-format=text
          resources:
            limits:
              cpu: "2"
            requests:
              cpu: "2"
              memory: 2Gi
          image: "tally"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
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
          envFrom:
            - secretRef: {name: "demo-s3"}
          readinessProbe:
            grpc: {port: 7071}
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 7071}
            timeoutSeconds: 5
            failureThreshold: 12
          volumeMounts:
            - {name: job, mountPath: /job, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: job
          configMap: {name: demo-tally}
        - name: tls
          secret: {secretName: "demo-tally", defaultMode: 0440}
        - name: scratch
          emptyDir: {}
        # A pod's own 64 MiB are too few for NCCL, or for PyTorch's loaders.
        - name: shared-memory
          emptyDir: {medium: Memory}
---
# Only the job's own pods reach its servers. A node's probes pass any policy. What goes out is not
# limited, since a job may download its data.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: demo-tally
  labels:
    app.kubernetes.io/name: tally
    app.kubernetes.io/instance: "demo"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tally
      app.kubernetes.io/instance: "demo"
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7070}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: tally
              app.kubernetes.io/instance: "demo"
