# Made by render.sh from the chart. docs/kubernetes.md says how to use it.
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: demo-tally-server-0
  labels:
    app.kubernetes.io/name: tally
    app.kubernetes.io/instance: "demo"
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: demo-tally
  labels:
    app.kubernetes.io/name: tally
    app.kubernetes.io/instance: "demo"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tally
    app.kubernetes.io/instance: "demo"
    app.kubernetes.io/component: server
  ports:
    - {name: grpc, port: 7070}
---
# A Job, since a StatefulSet's pods never end.
apiVersion: batch/v1
kind: Job
metadata:
  name: demo-tally-server-0
  labels:
    app.kubernetes.io/name: tally
    app.kubernetes.io/instance: "demo"
spec:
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
      # The input is wrong, and will be next time.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tally
        app.kubernetes.io/instance: "demo"
        app.kubernetes.io/component: server
    spec:
      hostname: demo-tally-server-0
      subdomain: demo-tally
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
        - name: server
          args:
            - server
            - --shard=0
            - --cluster=demo-tally-server-0.demo-tally:7070
            - --listen=[$(POD_IP)]:7070
            - --out=/state/run
            - --tls=/tls
            - --health=[$(POD_IP)]:7071
            - --patience=30m
            - --log-format=text
            - --http=8080
            - --linger=20s
            - /job/job.yaml
          ports:
            - {name: grpc, containerPort: 7070}
          resources:
            requests:
              cpu: "1"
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
            - {name: state, mountPath: /state}
      volumes:
        - name: job
          configMap: {name: demo-tally}
        - name: tls
          secret: {secretName: "demo-tally", defaultMode: 0440}
        - name: scratch
          emptyDir: {}
        - name: state
          persistentVolumeClaim: {claimName: demo-tally-server-0}
---
# Without `completions`, a Job replaces its pods until one exits with 0. A worker does that only
# when the job is over. With `out`, each is a node, and this is the only workload.
apiVersion: batch/v1
kind: Job
metadata:
  name: demo-tally-workers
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
      # This worker is refused, perhaps for its node's GPU. To fail the Job would end all the others.
      - action: Ignore
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tally
        app.kubernetes.io/instance: "demo"
        app.kubernetes.io/component: worker
    spec:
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
        - name: worker
          args:
            - worker
            - --join=demo-tally-server-0.demo-tally:7070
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
