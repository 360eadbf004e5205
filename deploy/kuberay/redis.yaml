apiVersion: v1
kind: Service
metadata:
  name: rollick-redis
spec:
  selector: { app: rollick-redis }
  ports:
    - port: 6379
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollick-redis
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: rollick-redis }
  template:
    metadata:
      labels: { app: rollick-redis }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 70
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: redis
          image: registry.invalid/rollick:cpu
          command: [tini, --, rollick, serve, redis, --, --dir, /data, --appendonly, "yes", --save, ""]
          env:
            - { name: ROLLICK_SECRETS, value: /secrets }
          readinessProbe:
            tcpSocket: { port: 6379 }
          resources:
            requests: { cpu: 200m, memory: 1Gi }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: rollick-redis }
        - name: secrets
          secret: { secretName: rollick }
