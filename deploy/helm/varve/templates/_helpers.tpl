{{- define "varve.name" -}}
{{ .Release.Name | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "varve.selector" -}}
app.kubernetes.io/name: varve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The user's pipeline, with what the pod decides. */}}
{{- define "varve.pipeline" -}}
{{- $pipeline := deepCopy .Values.pipeline }}
{{- if not (and $pipeline.sources $pipeline.targets) }}
{{- fail "pipeline has no sources or no targets: give it the contents of a pipeline file" }}
{{- end }}
{{- range $name, $target := $pipeline.targets }}
{{- $local := or (eq $target.type "sqlite") (and (eq $target.type "iceberg") (not $target.catalog)) }}
{{- if and $local (gt (int $.Values.replicas) 1) }}
{{- fail (printf "the target %s is on one pod's disk, so replicas cannot share it: give it a catalog and an s3:// warehouse" $name) }}
{{- end }}
{{- end }}
{{- range $name, $source := $pipeline.sources }}
{{- $shared := or $source.scale_out (kindIs "map" $source.scale_out) }}
{{- if and (has $source.type (list "kafka" "file")) (not $shared) (gt (int $.Values.replicas) 1) }}
{{- fail (printf "replicas would take the source %s from each other: use one replica, or for Kafka add scale_out: true and checkpoints" $name) }}
{{- end }}
{{- end }}
{{- $name := include "varve.name" . }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $listen := kindIs "map" $pipeline.listen | ternary $pipeline.listen dict }}
{{- $hosts := list $name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) }}
{{- $_ := set $listen "hosts" (concat $hosts ($listen.hosts | default list)) }}
{{- $_ = set $listen "address" "0.0.0.0:7420" }}
{{- $_ = set $listen "token" "${VARVE_TOKEN}" }}
{{- if .Values.tlsSecretName }}
{{- $_ = set $listen "tls" (dict "cert_file" "/etc/varve-tls/tls.crt" "key_file" "/etc/varve-tls/tls.key") }}
{{- end }}
{{- $_ = set $pipeline "listen" $listen }}
{{- $_ = set $pipeline "state" "/var/lib/varve/state" }}
{{- toYaml $pipeline }}
{{- end }}
