{{- $scheme := empty .Values.tlsSecretName | ternary "HTTP" "HTTPS" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "varve.name" . }}
  labels: {{- include "varve.selector" . | nindent 4 }}
spec:
  serviceName: {{ include "varve.name" . }}
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "varve.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "varve.selector" . | nindent 8 }}
      annotations:
        checksum/pipeline: {{ include "varve.pipeline" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "varve.selector" . | nindent 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: varve
          image: "{{ required "image.repository is not set" .Values.image.repository }}:{{ required "image.tag is not set" .Values.image.tag }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ prepend .Values.args "run" | toJson }}
          env: {{ toJson .Values.env }}
          envFrom:
            - secretRef: {name: {{ .Values.secretName | quote }}}
          ports:
            - {name: http, containerPort: 7420}
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pipeline, mountPath: /etc/varve, readOnly: true}
            - {name: state, mountPath: /var/lib/varve}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tlsSecretName }}
            - {name: tls, mountPath: /etc/varve-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: pipeline
          configMap: {name: {{ include "varve.name" . }}}
        - name: tmp
          emptyDir: {}
        {{- with .Values.tlsSecretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size | quote }}}
