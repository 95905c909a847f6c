{{- define "varve.name" -}}
{{ .Release.Name | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "varve.selector" -}}
app.kubernetes.io/name: varve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The user's pipeline, with what the pod decides. It stays text, since Helm would sort its columns and read the name n as false. */}}
{{- define "varve.pipeline" -}}
{{- if not (kindIs "string" .Values.pipeline) }}
{{- fail "pipeline is not text: write it as `pipeline: |`, or use --set-file pipeline=varve.yaml" }}
{{- end }}
{{- $pipeline := fromYaml .Values.pipeline }}
{{- with $pipeline.Error }}
{{- fail (printf "pipeline cannot be read: %s" .) }}
{{- end }}
{{- if or (hasKey $pipeline "state") (hasKey $pipeline "listen") }}
{{- fail "pipeline has state or listen, which the chart sets: remove them, and put options under the chart's own listen" }}
{{- end }}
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
{{- $listen := deepCopy (.Values.listen | default dict) }}
{{- $hosts := list $name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) }}
{{- $_ := set $listen "hosts" (concat $hosts ($listen.hosts | default list)) }}
{{- $_ = set $listen "address" "0.0.0.0:7420" }}
{{- $_ = set $listen "token" "${VARVE_TOKEN}" }}
{{- if .Values.tlsSecretName }}
{{- $_ = set $listen "tls" (dict "cert_file" "/etc/varve-tls/tls.crt" "key_file" "/etc/varve-tls/tls.key") }}
{{- end }}
{{- .Values.pipeline }}
{{ toYaml (dict "listen" $listen "state" "/var/lib/varve/state") }}
{{- end }}
