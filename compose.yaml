# JOB=deepwalk DATA=/data/edges.txt RUN=first docker compose --profile cpu up
# The profiles are cpu, gpu, cluster and tracked. They take these variables:
#   JOB, DATA, RUN       the job, its --data, and its folder in /runs
#   FLAGS                more flags
#   SHARDS               the same in every profile, so that the CPU profiles give one fingerprint
#   THREADS              for each task, since they share the machine
#   DATA_DIR, RUNS_DIR   what is mounted at /data and /runs
#   RUN_AS               the user: the owner of RUNS_DIR, if that is a folder
#   S3_KEY, S3_SECRET    the keys of the tracked profile's S3 server
#   IMAGE, GPU_IMAGE, TENSORBOARD_PORT, S3_PORT, MLFLOW_PORT
name: trainshed

x-container: &container
  image: ${IMAGE:-trainshed:0.3.0-cpu}
  user: ${RUN_AS:-10001:10001}
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# The shards change the bytes, so they are not left to the machine. Threads change only the speed.
x-settings: &settings
  TRAINSHED_SHARDS: ${SHARDS:-2}
  TRAINSHED_THREADS: ${THREADS:-2}

# Tasks let in only those who hold this. The service `key` makes it, once for each user.
x-key: &key
  TRAINSHED_CLUSTER_KEY_FILE: /key/${RUN_AS:-10001:10001}

x-task: &task
  profiles: [cluster]
  networks: [cluster]
  depends_on:
    key: {condition: service_completed_successfully}

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_KEY:-trainshed}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:-trainshed-on-this-machine}

x-trainer: &trainer
  <<: *container
  command: train ${JOB:-gpt-lm} --data ${DATA:-example} --out /runs/${RUN:-first} ${FLAGS:-}
  environment: *settings
  volumes:
    - ${DATA_DIR:-.}:/data:ro
    - ${RUNS_DIR:-runs}:/runs
  stop_grace_period: 2m  # a step and a save

x-server: &server
  <<: [*container, *task]
  environment:
    <<: *key
    TRAINSHED_THREADS: ${THREADS:-2}
  volumes: ["key:/key:ro"]
  restart: on-failure

services:
  train:
    <<: *trainer
    profiles: [cpu]
    build: {dockerfile: Dockerfile.cpu, context: .}

  train-gpu:
    <<: *trainer
    profiles: [gpu]
    image: ${GPU_IMAGE:-trainshed:0.3.0-gpu}
    platform: linux/amd64
    build: {dockerfile: Dockerfile.gpu, context: .}
    environment:
      <<: *settings
      TRAINSHED_DEVICE: gpu
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  key:
    <<: *container
    profiles: [cluster]
    network_mode: none
    entrypoint: [sh, -ec]
    command:
      - |
        umask 077
        test -s "$$FILE" || python -c 'import secrets; print(secrets.token_hex(32))' >"$$FILE"
    environment:
      FILE: /runs/${RUN_AS:-10001:10001}
    volumes: ["key:/runs"]  # a new volume takes the mode of this folder, which any user can write
  chief:
    <<: [*trainer, *task]
    environment:
      <<: [*settings, *key]
      TRAINSHED_CHIEF: chief:2222
      TRAINSHED_PS: ps-0:2222
      TRAINSHED_WORKERS: worker-{0..1}:2222
    volumes:
      - ${DATA_DIR:-.}:/data:ro
      - ${RUNS_DIR:-runs}:/runs
      - key:/key:ro
  ps-0:
    <<: *server
    command: serve --role ps --index 0
  worker-0:
    <<: *server
    command: serve --role worker --index 0
  worker-1:
    <<: *server
    command: serve --role worker --index 1

  train-tracked:
    <<: *trainer
    profiles: [tracked]
    command: train ${JOB:-gpt-lm} --data ${DATA:-example} --out s3://runs/${RUN:-first} ${FLAGS:-}
    environment:
      <<: [*settings, *s3-keys]
      AWS_ENDPOINT_URL: http://s3:8333
      MLFLOW_TRACKING_URI: http://mlflow:5000
      TRAINSHED_TRACK: mlflow
    depends_on:
      s3: {condition: service_healthy}
      mlflow: {condition: service_healthy}
  s3:
    image: chrislusf/seaweedfs:4.18
    profiles: [tracked]
    entrypoint: [weed]
    # Only the S3 gateway asks for keys, so only it listens beyond the container.
    command: >-
      server -dir=/data -ip=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -volume.max=0 -master.volumeSizeLimitMB=1000 -master.telemetry=false
    environment: *s3-keys
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:${S3_PORT:-8333}:8333"]
    healthcheck:  # which also makes the bucket
      test: printf 's3.bucket.create -name runs\ns3.bucket.list\n' | weed shell | grep -q 'runs.*size'
      interval: 5s
      retries: 30
  mlflow:
    image: ghcr.io/mlflow/mlflow:v3.10.1
    profiles: [tracked]
    entrypoint: [mlflow]
    command: >-
      server --host 0.0.0.0 --workers 1 --allowed-hosts mlflow:5000,localhost:*,127.0.0.1:*
      --backend-store-uri sqlite:////data/mlflow.db --artifacts-destination /data/artifacts
    environment:
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: ["mlflow:/data"]
    ports: ["127.0.0.1:${MLFLOW_PORT:-5000}:5000"]
    healthcheck:
      test: python -c "import urllib.request as u; u.urlopen('http://127.0.0.1:5000/health')"
      interval: 5s
      retries: 30

  tensorboard:
    <<: *container
    entrypoint: [tensorboard, --logdir, /runs, --host, 0.0.0.0]
    init: true
    volumes: ["${RUNS_DIR:-runs}:/runs:ro"]
    ports: ["127.0.0.1:${TENSORBOARD_PORT:-6006}:6006"]

networks:
  cluster: {internal: true}

volumes:
  key:
  runs:
  s3:
  mlflow:
