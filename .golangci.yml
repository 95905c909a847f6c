version: "2"

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - lll
    - misspell
    - nilerr
    - revive
    - unconvert
    - unparam
    - usetesting

  exclusions:
    rules:
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\('
      - linters: [errcheck]
        text: 'fmt\.Fprint'
      # A test's table of cases, or its SQL, reads best with a case on each line.
      - linters: [lll]
        path: _test\.go$
      - linters: [lll]
        source: '`parser:'
      # A test's helper is often called with the same argument throughout.
      - linters: [unparam]
        path: _test\.go$

  settings:
    lll:
      line-length: 140
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: var-naming

    # Imports run one way; docs/architecture.md has the table. Tests, integration/ and bench/ may import
    # anything. No entry of a list may begin with another: depguard looks only at the nearest in sorted order.
    depguard:
      rules:
        # What each folder may import.
        record:
          list-mode: lax
          files: ["${base-path}/record/**", "!$test"]
          deny: &rest
            - pkg: github.com/varve-cdc/varve
              desc: the layout does not allow this import
        shared:
          list-mode: lax
          files: ["${base-path}/internal/**", "!${base-path}/internal/{testenv,spec}/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/record
          deny: *rest
        spec:
          list-mode: lax
          files: ["${base-path}/internal/spec/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/capture$
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/merge
            - github.com/varve-cdc/varve/record
            - github.com/varve-cdc/varve/streaming/steps
          deny: *rest
        connectors:
          list-mode: lax
          files: ["${base-path}/connectors/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/capture
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/merge
            - github.com/varve-cdc/varve/record
            - github.com/varve-cdc/varve/targets
          deny: *rest
        query:
          list-mode: lax
          files: ["${base-path}/query/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/autocdc
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/merge
            - github.com/varve-cdc/varve/query
            - github.com/varve-cdc/varve/record
            - github.com/varve-cdc/varve/state
          deny: *rest
        state:
          list-mode: lax
          files: ["${base-path}/state/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/record
          deny: *rest
        sources:
          list-mode: lax
          files: ["${base-path}/capture/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/capture
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/record
          deny: *rest
        streaming:
          list-mode: lax
          files: ["${base-path}/streaming/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/record
            - github.com/varve-cdc/varve/state
            - github.com/varve-cdc/varve/streaming
          deny: *rest
        rule:
          list-mode: lax
          files: ["${base-path}/autocdc/*.go", "!$test"]
          allow:
            - github.com/varve-cdc/varve/internal/spare
            - github.com/varve-cdc/varve/merge
            - github.com/varve-cdc/varve/record
          deny: *rest
        autocdc:
          list-mode: lax
          files: ["${base-path}/autocdc/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/autocdc
            - github.com/varve-cdc/varve/state
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/merge
            - github.com/varve-cdc/varve/record
          deny: *rest
        merge:
          list-mode: lax
          files: ["${base-path}/merge/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/internal/fault
            - github.com/varve-cdc/varve/record
          deny: *rest
        targets:
          list-mode: lax
          files: ["${base-path}/targets/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/merge
            - github.com/varve-cdc/varve/record
            - github.com/varve-cdc/varve/state
            - github.com/varve-cdc/varve/targets
          deny: *rest
        config:
          list-mode: lax
          files: ["${base-path}/config/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/config
            - github.com/varve-cdc/varve/connectors
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/record
            - github.com/varve-cdc/varve/streaming/steps
          deny: *rest
        cmd:
          list-mode: lax
          files: ["${base-path}/cmd/**", "!$test"]
          allow:
            - github.com/varve-cdc/varve/capture
            - github.com/varve-cdc/varve/cmd
            - github.com/varve-cdc/varve/config
            - github.com/varve-cdc/varve/connectors
            - github.com/varve-cdc/varve/engine
            - github.com/varve-cdc/varve/internal
            - github.com/varve-cdc/varve/merge
            - github.com/varve-cdc/varve/query/sql
            - github.com/varve-cdc/varve/record
          deny: *rest

        # What needs cgo.
        users-of-duckdb:
          list-mode: lax
          files: ["$all", "!${base-path}/{cmd/varve,query/sql/duckdb,bench}/**"]
          deny:
            - pkg: github.com/varve-cdc/varve/query/sql/duckdb
              desc: a program that imports engine must need no cgo
            - pkg: github.com/duckdb
              desc: a program that imports engine must need no cgo

        # What only tests and benchmarks may import.
        users-of-testenv:
          list-mode: lax
          files: ["$all", "!${base-path}/{internal/testenv,bench,integration}/**", "!$test"]
          deny:
            - pkg: github.com/varve-cdc/varve/internal/testenv
              desc: it is for tests and benchmarks
