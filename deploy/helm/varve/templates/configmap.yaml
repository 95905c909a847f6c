apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "varve.name" . }}
  labels: {{- include "varve.selector" . | nindent 4 }}
data:
  varve.yaml: |
    {{- include "varve.pipeline" . | nindent 4 }}
