# The pipeline of the stack's full profile. docker-compose.yml sets its variables.
name: lake
state: ${VARVE_DATA}/state
listen: {address: "${VARVE_LISTEN}", token: "${VARVE_TOKEN}"}
sources:
  postgres: {type: postgres, url: "${POSTGRES_URL}"}
  mysql: {type: mysql, url: "${MYSQL_URL}"}
  kafka:
    type: kafka
    brokers: ["${KAFKA_BROKERS}"]
    topics: [stock]
    format: json
    columns: {item: string, on_hand: int, seq: bigint}
targets:
  lake:
    type: iceberg
    catalog: {type: rest, uri: "${CATALOG_URI}", prefix: "${TABLE_BUCKET}"}
    properties:
      s3.endpoint: ${S3_ENDPOINT}
      s3.region: us-east-1
      s3.access-key-id: varve
      s3.secret-access-key: ${S3_SECRET}
      rest.sigv4-enabled: true
      rest.signing-name: s3
flows:
  from_postgres: {from: postgres.public.*, into: lake.postgres, auto_cdc: {}}
  from_mysql: {from: mysql.shop.*, into: lake.mysql, auto_cdc: {}}
  from_kafka:
    from: kafka
    into: lake.kafka.stock
    auto_cdc: {keys: [item], sequence_by: [seq], except_column_list: [seq]}
