# The keeper, and TensorBoard beside it. Reach that with `kubectl port-forward`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollick-keeper
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: rollick-keeper }
  template:
    metadata:
      labels: { app: rollick-keeper }
    spec:
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: keeper
          image: registry.invalid/rollick:cpu
          command: [tini, --, rollick, serve, keeper, --address, "http://rollick-head-svc:8265"]
          env:
            - { name: no_proxy, value: rollick-head-svc }
            - { name: RAY_AUTH_MODE, value: token }
            - { name: RAY_AUTH_TOKEN_PATH, value: /secrets/token }
            - { name: ROLLICK_SECRETS, value: /secrets }
            - { name: ROLLICK_REDIS_URL, value: "redis://rollick-redis:6379/1" }
          resources:
            requests: { cpu: 100m, memory: 512Mi }
          volumeMounts:
            - { name: runs, mountPath: /runs }
            - { name: secrets, mountPath: /secrets, readOnly: true }
        - name: tensorboard
          image: registry.invalid/rollick:cpu
          command: [tini, --, tensorboard, --logdir, /runs, --host, 127.0.0.1] # it has no password
          resources:
            requests: { cpu: 100m, memory: 1Gi }
          volumeMounts:
            - { name: runs, mountPath: /runs, readOnly: true }
      volumes:
        - name: runs
          persistentVolumeClaim: { claimName: rollick-runs }
        - name: secrets
          secret: { secretName: rollick }
