# Three nodes and a bucket, with no volume. From the root of the checkout:
#
#   OUT=s3://BUCKET/run docker compose -f deploy/compose.nodes.yaml up
#
# The AWS_ variables below come from your shell. For another job, set JOB_FOLDER to the absolute path
# of its folder, and JOB to its name there.
name: tally-nodes

services:
  node:
    image: tally
    build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
    pull_policy: build
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: on-failure:5
    stop_grace_period: 2m
    scale: 3
    # No port is published. On the project's own network, the run's token keeps others out.
    command:
      - node
      - /job/${JOB:-quickstart.yaml}
      - --out=${OUT:?set OUT to s3://BUCKET/FOLDER}
      - --servers=${SERVERS:-2}
      - --listen=0.0.0.0:0
      - --insecure
    environment:
      - AWS_ACCESS_KEY_ID
      - AWS_SECRET_ACCESS_KEY
      - AWS_SESSION_TOKEN
      - AWS_REGION
      - AWS_ENDPOINT_URL
      - AWS_EC2_METADATA_DISABLED
    volumes: ["${JOB_FOLDER:-../examples}:/job:ro"]
