# One daemon and one cache for all of a node's pods.
#
# TRUST: a pod that mounts the socket, and is in group 65532, may open any source with the daemon's credentials, read
# all that the daemon can, those credentials included, and see the other jobs' names. Give it to one team only.
apiVersion: v1
kind: Namespace
metadata:
  name: shardfeed
  labels:
    # For hostPath.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: shardfeed
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shardfeed}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shardfeed}
    spec:
      automountServiceAccountToken: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      volumes:
        - name: socket
          hostPath: {path: /run/shardfeed, type: DirectoryOrCreate}
        - name: cache
          hostPath: {path: /var/cache/shardfeed, type: DirectoryOrCreate}
      containers:
        - name: shardfeed
          image: shardfeed
          args: [serve, --trust-group]
          env:
            - {name: SHARDFEED_SOCKET, value: /run/shardfeed/socket}
            - {name: SHARDFEED_CACHE_DIR, value: /var/cache/shardfeed}
            - {name: SHARDFEED_CACHE_LIMIT, value: 200GB}
            - {name: SHARDFEED_LISTEN, value: "7070"}
          envFrom:
            - secretRef: {name: shardfeed, optional: true}
          ports:
            - {name: shardfeed, containerPort: 7070}
          readinessProbe:
            httpGet: {path: /readyz, port: 7070}
          livenessProbe:
            httpGet: {path: /healthz, port: 7070}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          # With no limit on CPUs, decoding uses the cores that waiting jobs leave idle.
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 16Gi}
          securityContext:
            # The kubelet creates both folders for root. The group is the socket's.
            runAsUser: 0
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: socket, mountPath: /run/shardfeed}
            - {name: cache, mountPath: /var/cache/shardfeed}
