# A job that reads through its node's daemon. It names its own source, and needs no sidecar.
apiVersion: batch/v1
kind: Job
metadata:
  name: fashion-mnist
spec:
  template:
    spec:
      restartPolicy: OnFailure
      securityContext:
        runAsUser: 1000
        supplementalGroups: [65532]
      volumes:
        - name: shardfeed-socket
          hostPath: {path: /run/shardfeed, type: Directory}
      containers:
        - name: node
          image: localhost/shardfeed-trainer:0.1.0
          command: [torchrun, --standalone, examples/fashion_mnist_ddp.py]
          env:
            - {name: SHARDFEED_SOCKET, value: /run/shardfeed/socket}
            - {name: SHARDFEED_SOURCE, value: fashion-mnist}
            - name: SHARDFEED_JOB
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
          volumeMounts:
            # The folder, and not the socket, which a restarted daemon replaces.
            - {name: shardfeed-socket, mountPath: /run/shardfeed, readOnly: true}
