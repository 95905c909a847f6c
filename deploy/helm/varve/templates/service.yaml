apiVersion: v1
kind: Service
metadata:
  name: {{ include "varve.name" . }}
  labels: {{- include "varve.selector" . | nindent 4 }}
spec:
  clusterIP: None
  # The console and the metrics matter most while a flow is failing.
  publishNotReadyAddresses: true
  selector: {{- include "varve.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 7420, targetPort: http}
{{- if .Values.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "varve.name" . }}
  labels: {{- include "varve.selector" . | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "varve.selector" . | nindent 6 }}
  endpoints:
    - port: http
      authorization:
        credentials: {name: {{ .Values.secretName | quote }}, key: VARVE_TOKEN}
      {{- with .Values.tlsSecretName }}
      scheme: https
      tlsConfig:
        serverName: {{ include "varve.name" $ }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
{{- end }}
