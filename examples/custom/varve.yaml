# The source and the target are in main.go.
sources:
  rooms: {type: custom}
targets:
  store: {type: custom}
flows:
  history: {from: rooms.home.*, into: store, auto_cdc: {}}
