# Each payment with the chance that it is fraud, from a model in Python.
sources:
  payments: {type: file, path: payments*.csv, column_types: {amount: "decimal(12,2)"}}
targets:
  lake: {type: iceberg, warehouse: ./warehouse}
flows:
  scored:
    from: payments
    trigger: 1s                 # or real-time
    steps:
      - exec: {command: [python, score.py]}
      - select: ["*", score > 0.5 AS suspect]
    into: lake
