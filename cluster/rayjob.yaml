# A job for KubeRay 1.6 or later, on a cluster of its own. Replace the words in capitals, then:
#   kubectl apply --filename cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raypipe
spec:
  entrypoint: python examples/resize_to_webdataset.py s3://YOUR_BUCKET/photos s3://YOUR_BUCKET/shards
  backoffLimit: 3 # a new attempt carries on where the last one stopped
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the driver runs here, and no stage should
      template:
        spec:
          containers:
            - name: ray
              image: &image YOUR_REGISTRY/raypipe:0.2.0
              envFrom: &credentials
                - secretRef: { name: storage-credentials }
              resources:
                requests: &head { cpu: "4", memory: 16Gi }
                limits: *head
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 20
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                envFrom: *credentials
                resources:
                  requests: &cpu { cpu: "16", memory: 48Gi }
                  limits: *cpu
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            containers:
              - name: ray
                image: *image
                envFrom: *credentials
                resources:
                  requests: &gpu { cpu: "8", memory: 32Gi, nvidia.com/gpu: "1" }
                  limits: *gpu
