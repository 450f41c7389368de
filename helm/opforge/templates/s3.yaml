{{- if .Values.s3.bundled }}
{{ include "opforge.store" (dict "root" . "part" "s3" "port" 8333 "user" 1000 "values" .Values.s3) }}
          readinessProbe: {httpGet: {path: /healthz, port: 8333}}
          # Only the S3 port asks for keys, so the others stay inside the pod.
          command: [weed, server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -master.peers=none, -master.telemetry=false]
          args: [-volume.max=0, -master.volumeSizeLimitMB=1024, -s3, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0]
          env: {{- include "opforge.s3Keys" . | nindent 12 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-bucket
  annotations: {helm.sh/hook: "post-install,post-upgrade", helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}
spec:
  template:
    metadata:
      labels: {{- include "opforge.labels" (dict "root" . "part" "bucket") | nindent 8 }}
    spec:
      {{- include "opforge.podSecurity" 1000 | nindent 6 }}
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: bucket
          image: {{ quote .Values.image }}
          command: [python, infra/setup_bucket.py]
          {{- include "opforge.resources" (dict "cpu" "200m" "memory" "256Mi") | nindent 10 }}
          {{- include "opforge.containerSecurity" . | nindent 10 }}
          env: {{- include "opforge.storageEnv" . | nindent 12 }}
{{- end }}
