# A database's history in S3, with a standby. The Secret varve holds VARVE_TOKEN, DATABASE_URL and CATALOG_URL.
image: {repository: registry.example.com/varve, tag: 1.0.0}
replicas: 2
pipeline: |
  name: shop
  sources:
    db: {type: postgres, url: "${DATABASE_URL}"}
  targets:
    lake:
      type: iceberg
      warehouse: s3://lake/history
      catalog: {type: sql, uri: "${CATALOG_URL}"}
  flows:
    history: {from: db.public.*, into: lake, auto_cdc: {}}
