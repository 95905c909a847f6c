# Takes over from a dbt snapshot, and keeps the names that queries use.
name: takeover
sources:
  db: {type: postgres, url: "${DATABASE_URL}"}
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
flows:
  history:
    from: db.public.customers
    into: lake
    trigger: 1s
    auto_cdc:
      column_names: {start_at: dbt_valid_from, end_at: dbt_valid_to}
      metadata_columns: [start_op]
      mask: {email: hmac}
