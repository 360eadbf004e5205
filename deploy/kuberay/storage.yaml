# The head, the keeper and TensorBoard share the runs. No worker needs them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rollick-runs
spec:
  accessModes: [ReadWriteMany] # of a class that has POSIX locks, as NFS 4 does
  resources:
    requests: { storage: 100Gi }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rollick-redis
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 5Gi }
