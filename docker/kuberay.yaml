# A Ray cluster for KubeRay 1.7 or later. docs/deployment.md lists the image and the secrets that it needs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sweeper-workspace
spec:
  accessModes: [ReadWriteOnce] # the journals are SQLite files, which a network share can corrupt
  resources:
    requests: {storage: 50Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: sweeper
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token
    secretName: sweeper-token # its key must be auth_token

  # KubeRay adds the autoscaler to the head's pod, with the head's image and the token.
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 120
    securityContext: &container-security
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}

  headGroupSpec:
    rayStartParams: {num-cpus: "0", num-gpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        shareProcessNamespace: true # process 1 is then the pod's own, which reaps orphans
        securityContext: &pod-security
          runAsNonRoot: true
          runAsUser: 1000 # the image's user, whose home has the file that disables Ray's cloud metadata queries
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: head
            image: &image sweeper:local
            command: [start, resume] # KubeRay appends `ray start`
            env:
              - {name: SWEEPER_WORKSPACE, value: /workspace}
              - {name: SWEEPER_DATA, value: /workspace/downloads}
            envFrom:
              - secretRef: {name: sweeper-head, optional: true} # MLflow's address and login; keys for s3:// data
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            resources:
              requests: {cpu: 2, memory: 8Gi}
              limits: {memory: 8Gi}
            securityContext: *container-security
            readinessProbe: &readiness-probe
              httpGet: &health-check {path: /api/healthz, port: 52365}
              periodSeconds: 5
              timeoutSeconds: 5
              failureThreshold: 10
            livenessProbe: &liveness-probe
              httpGet: *health-check
              initialDelaySeconds: 30
              timeoutSeconds: 5
              failureThreshold: 30
            volumeMounts:
              - {name: workspace, mountPath: /workspace}
        volumes:
          - name: workspace
            persistentVolumeClaim: {claimName: sweeper-workspace}

  # Ray's resources follow each container's limits. `replicas` is omitted because the autoscaler sets it.
  workerGroupSpecs:
    - groupName: cpu
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          shareProcessNamespace: true
          automountServiceAccountToken: false # workers run users' code
          securityContext: *pod-security
          containers:
            - name: worker
              image: *image
              resources:
                limits: {cpu: 4, memory: 8Gi}
              securityContext: *container-security
              readinessProbe: *readiness-probe
              livenessProbe: *liveness-probe

    - groupName: gpu
      minReplicas: 0
      maxReplicas: 2
      labels: {sweeper/gpu-group: "true"} # work that needs no GPU does not scale this group up
      rayStartParams: {}
      template:
        spec:
          shareProcessNamespace: true
          automountServiceAccountToken: false
          securityContext: *pod-security
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: *image
              resources:
                limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
              securityContext: *container-security
              readinessProbe: *readiness-probe
              livenessProbe: *liveness-probe
