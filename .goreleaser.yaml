version: 2
project_name: varve

builds:
  - main: ./cmd/varve
    binary: varve
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    # scripts/check-release sets VARVE_QUICK_RELEASE, to reuse the packages that are already compiled.
    flags: ['-trimpath={{ not (isEnvSet "VARVE_QUICK_RELEASE") }}']
    ldflags: ["-s -w -X github.com/varve-cdc/varve/internal/version.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    name_template: "varve_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [README.md, varve.schema.json, docs/*, deploy/varve.service, deploy/alerts.yaml]

checksum: {name_template: checksums.txt}
changelog: {disable: true}
release: {draft: true}
