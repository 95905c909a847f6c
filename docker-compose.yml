# A shop that keeps changing, and Varve keeping its history.
#
#   docker compose up --build                  PostgreSQL into a local warehouse; console on port 7420
#   docker compose --profile full up --build   also MySQL and Kafka, into S3 and a REST catalog, with Trino; port 7421
#
# The console asks for a password, which is VARVE_TOKEN. The passwords here are for a stack on loopback only.
name: varve

x-varve: &varve
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: on-failure
  stop_grace_period: 1m
  healthcheck: {test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:7420/readyz"], interval: 5s, retries: 3, start_period: 3m}

x-varve-environment: &environment
  VARVE_LISTEN: 0.0.0.0:7420
  VARVE_TOKEN: ${VARVE_TOKEN:-varve-stack-token}
  VARVE_DATA: /var/lib/varve
  POSTGRES_URL: postgres://postgres:shop@postgres/shop?sslmode=disable

x-load: &load
  init: true
  restart: on-failure
  volumes: ["./deploy/stack/load.sh:/load.sh:ro"]

services:
  postgres:
    image: postgres:17.6
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=4GB]
    environment: {POSTGRES_PASSWORD: shop, POSTGRES_DB: shop}
    ports: ["127.0.0.1:15432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data", "./deploy/stack/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres], interval: 2s, retries: 60}

  load:
    <<: *load
    image: postgres:17.6
    entrypoint: [sh, -c, "sh /load.sh sql | psql -q -v ON_ERROR_STOP=1 -h postgres -U postgres shop"]
    environment: {PGPASSWORD: shop}
    depends_on: {postgres: {condition: service_healthy}}

  varve:
    <<: *varve
    environment: *environment
    ports: ["127.0.0.1:7420:7420"]
    volumes: ["varve:/var/lib/varve", "./deploy/stack/varve.yaml:/etc/varve/varve.yaml:ro"]
    depends_on: {postgres: {condition: service_healthy}}

  mysql:
    profiles: [full]
    image: mysql:8.4.6
    command: [--gtid-mode=ON, --enforce-gtid-consistency=ON, --binlog-row-metadata=FULL, --binlog-expire-logs-seconds=604800]
    environment: {MYSQL_ROOT_PASSWORD: shop, MYSQL_DATABASE: shop}
    ports: ["127.0.0.1:13306:3306"]
    volumes: ["mysql:/var/lib/mysql", "./deploy/stack/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro"]
    healthcheck: {test: [CMD, mysqladmin, ping, -h, 127.0.0.1, -pshop], interval: 2s, retries: 90}

  load-mysql:
    <<: *load
    profiles: [full]
    image: mysql:8.4.6
    entrypoint: [sh, -c, "sh /load.sh sql | mysql -h mysql -u root shop"]
    environment: {MYSQL_PWD: shop}
    depends_on: {mysql: {condition: service_healthy}}

  kafka:
    profiles: [full]
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,OUTSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:19092:19092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # Healthy means that the topic is there.
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --create, --if-not-exists, --topic, stock, --partitions, "3"]
      interval: 15s
      timeout: 30s
      retries: 12

  load-kafka:
    <<: *load
    profiles: [full]
    image: apache/kafka:4.1.0
    entrypoint: [sh, -c, "sh /load.sh events | /opt/kafka/bin/kafka-console-producer.sh --bootstrap-server kafka:9092 --topic stock"]
    depends_on: {kafka: {condition: service_healthy}}

  seaweedfs:
    profiles: [full]
    image: chrislusf/seaweedfs:4.18
    command: [server, -dir=/data, -ip=seaweedfs, -ip.bind=0.0.0.0, -master.telemetry=false, -master.volumeSizeLimitMB=256, -volume.max=100,
              -filer, -s3, -s3.port.iceberg=8181, -s3.config=/etc/s3.json]
    ports: ["127.0.0.1:18333:8333", "127.0.0.1:18181:8181"]
    volumes: ["seaweedfs:/data", "./deploy/stack/s3.json:/etc/s3.json:ro"]
    # Healthy means that the catalog's table bucket is there.
    healthcheck:
      test:
        - CMD-SHELL
        - >-
          wget -q -O /dev/null http://127.0.0.1:8333/healthz &&
          { echo 's3tables.bucket -create -name history -account admin' | weed shell -master=seaweedfs:9333;
          echo 's3tables.bucket -list -account admin' | weed shell -master=seaweedfs:9333 | grep -q 'bucket/history'; }
      interval: 10s
      timeout: 30s
      retries: 18

  trino:
    profiles: [full]
    image: trinodb/trino:479
    ports: ["127.0.0.1:18080:8080"]
    volumes: ["./deploy/stack/trino.properties:/etc/trino/catalog/lake.properties:ro"]
    healthcheck: {test: [CMD, /usr/lib/trino/bin/health-check], interval: 10s, retries: 30}
    depends_on: {seaweedfs: {condition: service_healthy}}

  varve-lake:
    <<: *varve
    profiles: [full]
    environment:
      <<: *environment
      MYSQL_URL: mysql://root:shop@mysql/shop
      KAFKA_BROKERS: kafka:9092
      S3_ENDPOINT: http://seaweedfs:8333
      S3_SECRET: varve-stack-secret
      CATALOG_URI: http://seaweedfs:8181
      TABLE_BUCKET: history
    ports: ["127.0.0.1:7421:7420"]
    volumes: ["varve-lake:/var/lib/varve", "./deploy/stack/lake.yaml:/etc/varve/varve.yaml:ro"]
    depends_on:
      postgres: {condition: service_healthy}
      mysql: {condition: service_healthy}
      kafka: {condition: service_healthy}
      seaweedfs: {condition: service_healthy}

volumes: {postgres: {}, mysql: {}, kafka: {}, seaweedfs: {}, varve: {}, varve-lake: {}}
