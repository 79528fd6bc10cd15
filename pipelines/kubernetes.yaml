# An init container stages the dataset to the node's disk, so that training starts only on a whole, checked copy.
# The image needs this project with its s3 and torch extras, and torchvision.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: OnFailure  # Staging and training both go on from where they stopped.
      initContainers:
        - name: stage
          image: your-training-image
          command: [aiinfra-stage, "s3://data/imagenet", /nvme/imagenet]
          envFrom:
            - secretRef: {name: s3-credentials}  # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL
          volumeMounts:
            - {name: nvme, mountPath: /nvme}
      containers:
        - name: train
          image: your-training-image
          command: [torchrun, --standalone, --nproc-per-node, gpu, pipelines/train.py, /nvme/imagenet,
                    --checkpoint, /checkpoints/last.pt]
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: nvme, mountPath: /nvme, readOnly: true}
            - {name: checkpoints, mountPath: /checkpoints}
            - {name: shm, mountPath: /dev/shm}  # The default 64 MB ends in a worker's bus error.
      volumes:
        - {name: nvme, emptyDir: {}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
        - {name: shm, emptyDir: {medium: Memory}}
