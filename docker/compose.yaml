# A trial federation: a server and three clients over TLS, each with a share of `digits`.
#     docker compose -f docker/compose.yaml up -d --build --wait
#     docker compose -f docker/compose.yaml exec server \
#         sarto run engine=deployment engine.dir=/fed partition.clients=3 rounds=10
# For your own clients and data, `sarto deploy init` writes a file like this one.
name: sarto

x-sarto: &sarto
  image: sarto:0.6.0
  pull_policy: never
  init: true
  cap_drop: [ALL]

x-client: &client
  <<: *sarto
  depends_on:
    init: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, sh, -c, "find /site/online -mmin -1 | grep -q ."]
    interval: 10s
    start_period: 120s
  restart: unless-stopped

services:
  init:
    <<: *sarto
    build: {context: .., dockerfile: docker/Dockerfile}
    command: [sarto, deploy, init, /fed, --host, server, --clients, "0,1,2", --exist-ok]
    volumes: ["fed:/fed"]

  server:
    <<: *sarto
    command: [sarto, serve, /fed]
    volumes: ["fed:/fed", "runs:/work"]
    depends_on:
      init: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, sarto, deploy, status, /fed, --check]
      interval: 10s
      start_period: 120s
    restart: unless-stopped

  # A client sees its own kit, and nothing else of the server's volume.
  client-0:
    <<: *client
    command: &join [sarto, join, /kit.zip, --data, digits, --dir, /site]
    volumes:
      - {type: volume, source: fed, target: /kit.zip, read_only: true, volume: {subpath: kits/0.zip}}
      - client-0:/site

  client-1:
    <<: *client
    command: *join
    volumes:
      - {type: volume, source: fed, target: /kit.zip, read_only: true, volume: {subpath: kits/1.zip}}
      - client-1:/site

  client-2:
    <<: *client
    command: *join
    volumes:
      - {type: volume, source: fed, target: /kit.zip, read_only: true, volume: {subpath: kits/2.zip}}
      - client-2:/site

volumes:
  fed:
  runs:
  client-0:
  client-1:
  client-2:
