# A hub and three sites on one machine. docs/compose.md says how to bring your own job and files.
name: esnfed

x-container: &container
  image: ${ESNFED_IMAGE:-esnfed-flower}
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-job: &job
  type: bind
  source: ${ESNFED_JOB:-./deploy/job.toml}
  target: /job.toml
  read_only: true
  bind: { create_host_path: false }

x-health: &health
  interval: 30s
  timeout: 30s
  start_period: 60s

x-site: &site
  <<: *container
  command: site start /kit /data/table
  # Docker passes the host's proxy to every container, and a site's network cannot reach it.
  environment: [no_proxy=hub, NO_PROXY=hub]
  restart: unless-stopped
  healthcheck: { <<: *health, test: [CMD, esnfed, site, status, /kit] }
  depends_on: [hub]

services:
  # Makes the keys once, and at each start the policies and the demo's tables.
  provision:
    <<: *container
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args: [BASE_IMAGE]
    entrypoint: python -m esnfed_simulations.containers provision
    environment: [ESNFED_DATA_1, ESNFED_DATA_2, ESNFED_DATA_3]
    network_mode: none
    volumes:
      - *job
      - hub:/kits/hub
      - site-1:/kits/sites/site-1
      - site-2:/kits/sites/site-2
      - site-3:/kits/sites/site-3
      - demo-1:/demo/site-1
      - demo-2:/demo/site-2
      - demo-3:/demo/site-3

  # Holds the hub's address, so that `train` still shares the hub's loopback after the hub restarts.
  address:
    <<: *container
    entrypoint: sleep infinity
    restart: unless-stopped
    networks:
      site-1: { aliases: [hub] }
      site-2: { aliases: [hub] }
      site-3: { aliases: [hub] }

  hub:
    <<: *container
    command: hub start /kit
    restart: unless-stopped
    healthcheck: { <<: *health, test: [CMD, esnfed, hub, status, /kit] }
    environment: [HF_HUB_OFFLINE=1]
    network_mode: service:address
    volumes: [hub:/kit, llm:/llm:ro]
    depends_on:
      provision: { condition: service_completed_successfully }
      language-model: { condition: service_completed_successfully, required: false }

  # Each site mounts your file if you name one, and otherwise a volume with its share of the demo.
  site-1:
    <<: *site
    networks: [site-1]
    volumes: [site-1:/kit, "${ESNFED_DATA_1:-demo-1}:/data${ESNFED_DATA_1:+/table}:ro"]

  site-2:
    <<: *site
    networks: [site-2]
    volumes: [site-2:/kit, "${ESNFED_DATA_2:-demo-2}:/data${ESNFED_DATA_2:+/table}:ro"]

  site-3:
    <<: *site
    networks: [site-3]
    volumes: [site-3:/kit, "${ESNFED_DATA_3:-demo-3}:/data${ESNFED_DATA_3:+/table}:ro"]

  # Docker makes a missing folder as root, so only root can hand it to the checkout's owner and let `train` in.
  out-folder:
    <<: *container
    user: root
    cap_add: [CHOWN, FOWNER]
    entrypoint: sh -c "chown --from=0 --reference=/checkout /out && chgrp esnfed /out && chmod g+rwx /out"
    network_mode: none
    volumes: ["${ESNFED_OUT:-./out}:/out", ./docker-compose.yml:/checkout:ro]

  train:
    <<: *container
    command: train /kit /job.toml --out /out --wait 120
    network_mode: service:address
    volumes: [hub:/kit, *job, "${ESNFED_OUT:-./out}:/out"]
    depends_on:
      out-folder: { condition: service_completed_successfully }
      site-1: { condition: service_started }
      site-2: { condition: service_started }
      site-3: { condition: service_started }

  # Puts torch and the job's language model in a volume that only the hub reads. Nothing else goes online.
  language-model:
    <<: *container
    profiles: [llm]
    entrypoint:
      - sh
      - -c
      - pip install --quiet --user --no-cache-dir --no-warn-script-location 'esnfed-flower[llm]'
        && python -m esnfed_simulations.containers fetch
    environment: [TMPDIR=/llm, HF_TOKEN, HF_ENDPOINT, HF_HUB_DISABLE_XET, PIP_EXTRA_INDEX_URL]
    volumes: [llm:/llm, *job]

# A site can reach the hub and nothing else.
networks:
  site-1: { internal: true }
  site-2: { internal: true }
  site-3: { internal: true }

volumes:
  hub:
  site-1:
  site-2:
  site-3:
  demo-1:
  demo-2:
  demo-3:
  llm:
