version: 2
project_name: varve

builds:
  # With cgo, for SQL, and still static. Each processor needs its own compilers, such as Debian's g++-aarch64-linux-gnu.
  - id: linux
    main: ./cmd/varve
    binary: varve
    goos: [linux]
    goarch: [amd64, arm64]
    env:
      - CGO_ENABLED=1
      - 'CC={{ if eq .Arch "arm64" }}aarch64{{ else }}x86_64{{ end }}-linux-gnu-gcc'
      - 'CXX={{ if eq .Arch "arm64" }}aarch64{{ else }}x86_64{{ end }}-linux-gnu-g++'
    tags: [netgo, osusergo]
    # scripts/check-release sets VARVE_QUICK_RELEASE, to reuse the packages that are already compiled.
    flags: ['-trimpath={{ not (isEnvSet "VARVE_QUICK_RELEASE") }}']
    ldflags: ["-s -w -linkmode external -extldflags -static -X github.com/varve-cdc/varve/internal/version.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

  # Without SQL, since cgo for macOS cannot be built on Linux.
  - id: darwin
    main: ./cmd/varve
    binary: varve
    goos: [darwin]
    goarch: [amd64, arm64]
    env: [CGO_ENABLED=0]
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
