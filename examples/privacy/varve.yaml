name: privacy
mask_key: ${MASK_KEY}
sources:
  db: {type: postgres, url: "${DATABASE_URL}"}
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
flows:
  history:
    from: db.public.*
    into: lake
    on_new_table: ignore
    on_new_column: fail
    retain: 7y
    auto_cdc:
      metadata_columns: [start_op, end_op, transaction, position, recorded_at]
    tables:
      public.customers:
        except_column_list: [ssn]
        mask: {email: hmac, phone: "'***' || right(phone, 4)"}
        track_history_except_column_list: [last_seen]
        untracked_values: first
      public.logins:
        on_keyless: append
        mask: {address: null}
