# The pipeline of the stack's default profile. docker-compose.yml sets its variables.
name: shop
state: ${VARVE_DATA}/state
listen: {address: "${VARVE_LISTEN}", token: "${VARVE_TOKEN}"}
sources:
  db: {type: postgres, url: "${POSTGRES_URL}"}
targets:
  lake: {type: iceberg, warehouse: "${VARVE_DATA}/warehouse"}
flows:
  history: {from: db.public.*, into: lake, trigger: 5s, auto_cdc: {}}
