# What every training pod gets. It is never applied: kustomization.yaml copies its parts into the runtimes.
apiVersion: v1
kind: Pod
metadata:
  name: shardfeed-sidecar
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  # A podFailurePolicy needs it. Otherwise a failed wait is run again while the pod holds its GPUs.
  restartPolicy: Never
  securityContext:
    # The socket is for its owner and this group, so the trainer may run as any user.
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
  volumes:
    - name: shardfeed-socket
      emptyDir: {}
    - name: shardfeed-cache
      emptyDir: {}
  initContainers:
    # A native sidecar: it starts first, and is stopped when training ends, so that the Job completes.
    - name: shardfeed
      image: shardfeed
      restartPolicy: Always
      args: [serve]
      env:
        - name: SHARDFEED_SOCKET
          value: /run/shardfeed/socket
        - name: SHARDFEED_CACHE_DIR
          value: /var/cache/shardfeed
        # A port alone is bound on IPv4 and IPv6.
        - name: SHARDFEED_LISTEN
          value: "7070"
      envFrom:
        # For HF_TOKEN, a cloud's keys and SHARDFEED_PEER_TOKEN. The trainer never sees them.
        - secretRef:
            name: shardfeed
            optional: true
      ports:
        - name: shardfeed
          containerPort: 7070
      # /healthz answers from the moment that the daemon binds, however long the download takes.
      startupProbe:
        httpGet: {path: /healthz, port: 7070}
        periodSeconds: 1
        failureThreshold: 120
      livenessProbe:
        httpGet: {path: /healthz, port: 7070}
        periodSeconds: 30
        timeoutSeconds: 10
        failureThreshold: 10
      # Equal, so that a Guaranteed pod stays one. Tables on disk need not fit the limit.
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: shardfeed-socket, mountPath: /run/shardfeed}
        - {name: shardfeed-cache, mountPath: /var/cache/shardfeed}
    # Holds the trainer back until the data is ready, or fails the pod with the daemon's error.
    - name: shardfeed-wait
      image: shardfeed
      args: [wait, --quiet]
      env:
        - name: SHARDFEED_SOCKET
          value: /run/shardfeed/socket
        # The sidecar has passed its probe by now, unless a patch has put this container first.
        - name: SHARDFEED_START_TIMEOUT
          value: 1m
      resources:
        requests: {cpu: 100m, memory: 64Mi}
        limits: {cpu: 100m, memory: 64Mi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: shardfeed-socket, mountPath: /run/shardfeed}
  containers:
    - name: node
      env:
        - name: SHARDFEED_SOCKET
          value: /run/shardfeed/socket
        - name: SHARDFEED_JOB
          valueFrom:
            fieldRef: {fieldPath: "metadata.labels['jobset.sigs.k8s.io/jobset-name']"}
      volumeMounts:
        - {name: shardfeed-socket, mountPath: /run/shardfeed}
