# The race detector needs cgo, and so a C compiler.
RACE = $(shell test "$$(go env CGO_ENABLED)" = 1 && command -v "$$(go env CC)" >/dev/null && echo -race)
# Without cgo, the tests share their compiled packages with the binary.
CGO = $(if $(filter -race,$(TESTFLAGS)),,CGO_ENABLED=0)
PACKAGES ?= ./...
TESTFLAGS ?=
BENCHFLAGS ?=
PYTESTFLAGS ?=
# A run over some Go packages leaves Python out.
WHOLE = $(filter ./...,$(PACKAGES))

# The integration tests that run the engine in their own process, where the race detector sees it.
IN_PROCESS = Test(StepsOverADatabaseEqualItsViews|EveryOperatorEqualsSQL)/batches|TestATransformAndAnAsOfJoin|TestClockTimers|TestASupplied

# Tests must never find real cloud credentials, or go looking for them.
AWS_DUMMY = AWS_EC2_METADATA_DISABLED=true AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test AWS_SESSION_TOKEN= AWS_REGION=us-east-1

.PHONY: build test test-python peers race lint lint-python bench servers

# With a C++ compiler the binary has SQL. CGO_ENABLED=0 builds all the rest.
build:
	go build -ldflags '-s -w' -o varve ./cmd/varve

# -count=1, because go's cache of results cannot see the servers or the built binary change.
test: servers $(if $(WHOLE),test-python)
	$(AWS_DUMMY) $(CGO) go test -count=1 -timeout 60m $(TESTFLAGS) $(PACKAGES)

# These tests run ./varve, unless VARVE_SQL_BIN names another binary with SQL.
test-python:
	scripts/install-servers python c++
	$(if $(VARVE_SQL_BIN),,CGO_ENABLED=1 $(MAKE) --no-print-directory build)
	cd python && $(AWS_DUMMY) "$$(../scripts/cache-folder)/python/bin/pytest" -q $(PYTESTFLAGS)

# The long runs against other programs. Their tests are named TestPeer…, and make test skips them.
peers: servers
	scripts/install-servers peer-spark peer-autocdc peer-iceberg peer-duckdb peer-flink peer-flink-iceberg peer-debezium peer-sink
	$(AWS_DUMMY) CGO_ENABLED=0 VARVE_TEST_PEERS=1 go test -count=1 -timeout 60m -run '^TestPeer' $(TESTFLAGS) $(PACKAGES)

# Over all packages, as in make test TESTFLAGS=-race, it takes several times as long.
race: servers
	$(AWS_DUMMY) go test $(RACE) -count=1 -timeout 30m ./capture/... ./state/... \
		./streaming/... ./engine/... ./targets/iceberg/...
	$(AWS_DUMMY) go test $(RACE) -count=1 -timeout 30m ./integration -run '$(IN_PROCESS)'

lint: $(if $(WHOLE),lint-python)
	go mod tidy -diff
	CGO_ENABLED=0 scripts/lint $(PACKAGES)
	if go list $(PACKAGES) | grep -q /duckdb$$; then CGO_ENABLED=1 scripts/lint ./query/sql/duckdb ./cmd/varve/internal/cmemory; fi

lint-python:
	scripts/lint-python

bench:
	scripts/install-servers postgresql peer-tpch
	$(AWS_DUMMY) go run ./bench $(BENCHFLAGS)

servers:
	scripts/install-servers
