# A Ray cluster on AWS that grows with the queue and shrinks to its head. See docs/operating.md.
# From the repository's root: pip wheel --no-deps -w deploy/dist . && ray up deploy/ray-cluster.yaml
cluster_name: egoverse
max_workers: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py312-cpu  # the last Python that the aria extra runs on
  container_name: ray

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it holds the leases and runs outside steps, and converts nothing
    node_config:
      InstanceType: t3a.2xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3}}
  converter:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      InstanceType: c6a.4xlarge
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}  # a lost node's jobs run again

file_mounts:
  ~/dist: deploy/dist

setup_commands:
  - pip install "$(ls ~/dist/egoverse-*.whl)[server,aria,lerobot]"

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --include-dashboard=false --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
