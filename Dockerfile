FROM golang:1.26.8-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=
# DuckDB's libraries are made for glibc. Linked statically, the binary runs on Alpine too.
RUN CGO_ENABLED=1 go build -trimpath -tags netgo,osusergo \
    -ldflags "-s -w -linkmode external -extldflags -static -X github.com/varve-cdc/varve/internal/version.release=${VERSION}" -o /varve ./cmd/varve

# Alpine has the certificate authorities, and a wget for health checks.
FROM alpine:3.22.1
RUN addgroup -g 65532 varve && adduser -D -H -u 65532 -G varve -h /var/lib/varve varve && install -d -o varve -g varve /var/lib/varve
COPY --from=build /varve /usr/local/bin/varve
USER 65532:65532
WORKDIR /var/lib/varve
EXPOSE 7420 7432
ENTRYPOINT ["varve", "-c", "/etc/varve/varve.yaml"]
CMD ["run"]
