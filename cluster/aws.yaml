# A cluster on AWS for Ray's launcher. Replace the words in capitals, then:
#   ray get-auth-token --generate
#   ray up cluster/aws.yaml
cluster_name: raypipe
max_workers: 24
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/raypipe:0.2.0
  container_name: raypipe

# The launcher sends the token over SSH. Every node refuses requests without it.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # the driver runs here, and no stage should
    node_config: &node
      InstanceType: m7i.xlarge
      ImageId: YOUR_IMAGE_WITH_DOCKER_AND_NVIDIA_DRIVERS
      IamInstanceProfile: { Arn: YOUR_PROFILE_THAT_CAN_REACH_THE_DATA }
      BlockDeviceMappings:
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 200 } }
  cpu:
    min_workers: 1
    max_workers: 20
    resources: {}
    node_config:
      <<: *node
      InstanceType: m7i.8xlarge
      InstanceMarketOptions: { MarketType: spot } # a lost node costs only a retry
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      <<: *node
      InstanceType: g6.4xlarge

# The image has everything. Left out, this would make the launcher install another Ray.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
