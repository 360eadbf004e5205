apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rollick
  annotations:
    ray.io/overwrite-container-cmd: "true" # KubeRay's `ray start` runs under `rollick serve node`
spec:
  rayVersion: 2.61.0
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 120
    env:
      - &auth-mode { name: RAY_AUTH_MODE, value: token }
      - &token
        name: RAY_AUTH_TOKEN
        valueFrom:
          secretKeyRef: { name: rollick, key: token }
  gcsFaultToleranceOptions:
    redisAddress: rollick-redis:6379
    redisPassword: # for KubeRay's clean-up job; `rollick serve node` keeps it from Ray
      valueFrom:
        secretKeyRef: { name: rollick, key: redis-password }

  headGroupSpec:
    rayStartParams: { num-cpus: "0", dashboard-host: 0.0.0.0, object-store-memory: "1073741824" }
    template:
      spec:
        terminationGracePeriodSeconds: 70
        securityContext: { runAsNonRoot: true, fsGroup: 10001 }
        containers:
          - name: head
            image: registry.invalid/rollick:cpu
            command: &node
              [tini, --, rollick, serve, node, --, bash, -c, 'eval "exec $KUBERAY_GEN_RAY_START_CMD"']
            env:
              - *auth-mode
              - *token
              - { name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "0" }
              - { name: ROLLICK_SECRETS, value: /secrets }
              - { name: ROLLICK_REDIS_URL, value: "redis://rollick-redis:6379/1" }
              - { name: ROLLICK_REQUIRE_GPU, value: "1" } # remove it with the `learners` group
            resources:
              limits: { cpu: "2", memory: 8Gi }
            volumeMounts:
              - { name: runs, mountPath: /runs }
              - { name: secrets, mountPath: /secrets, readOnly: true }
        volumes:
          - name: runs
            persistentVolumeClaim: { claimName: rollick-runs }
          - name: secrets
            secret: { secretName: rollick }

  workerGroupSpecs:
    - groupName: learners
      minReplicas: 0
      maxReplicas: 4
      # KubeRay would let runs reserve the whole limit. Of 24 GiB, this leaves 5 for the processes.
      rayStartParams: { object-store-memory: "1073741824", memory: "19327352832" }
      template:
        spec:
          terminationGracePeriodSeconds: 70
          securityContext: { runAsNonRoot: true }
          tolerations:
            - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
          containers:
            - name: learner
              image: registry.invalid/rollick:cuda
              command: *node
              env: &worker-env [*auth-mode, *token]
              resources:
                limits: { cpu: "4", memory: 24Gi, nvidia.com/gpu: "1" }
              # Read-only, so that a driver sent here is refused, and never writes a run that is lost.
              volumeMounts: &no-disk [{ name: nothing, mountPath: /runs, readOnly: true }]
          volumes: &nothing [{ name: nothing, emptyDir: {} }]

    - groupName: actors
      minReplicas: 0
      maxReplicas: 32
      rayStartParams: { object-store-memory: "1073741824", memory: "4294967296" } # 4 of 6 GiB
      template:
        spec:
          terminationGracePeriodSeconds: 70
          securityContext: { runAsNonRoot: true }
          containers:
            - name: actors
              image: registry.invalid/rollick:cpu
              command: *node
              env: *worker-env
              resources:
                limits: { cpu: "4", memory: 6Gi }
              volumeMounts: *no-disk
          volumes: *nothing
