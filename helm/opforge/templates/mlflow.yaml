{{- if .Values.mlflow.bundled }}
{{- $part := dict "root" . "part" "mlflow" "port" 5000 }}
{{- $name := printf "%s-mlflow" .Release.Name }}
{{- $hosts := list (printf "%s:5000" $name) (printf "%s.%s*" $name .Release.Namespace) "localhost:*" "127.0.0.1:*" }}
{{ include "opforge.service" $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  strategy: {type: Recreate} # two servers must not migrate the database at once
  selector:
    matchLabels: {{- include "opforge.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "opforge.labels" $part | nindent 8 }}
    spec:
      {{- include "opforge.podSecurity" 1000 | nindent 6 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- with .Values.workerServiceAccount }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      containers:
        - name: mlflow
          image: {{ quote .Values.image }}
          command: [python, infra/mlflow_server.py, --host, 0.0.0.0, --port, "5000"]
          args: [--allowed-hosts, {{ concat $hosts .Values.mlflow.allowedHosts | join "," | quote }}]
          ports: [{containerPort: 5000}]
          {{- include "opforge.resources" .Values.mlflow.resources | nindent 10 }}
          {{- include "opforge.containerSecurity" . | nindent 10 }}
          startupProbe: {httpGet: {path: /health, port: 5000}, periodSeconds: 5, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /health, port: 5000}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /health, port: 5000}, timeoutSeconds: 10, failureThreshold: 6}
          env:
            {{- include "opforge.storageEnv" . | nindent 12 }}
            {{- include "opforge.secret" (list . "PGPASSWORD" "postgres_password") | nindent 12 }}
            {{- include "opforge.secret" (list . "MLFLOW_AUTH_ADMIN_PASSWORD" "mlflow_password") | nindent 12 }}
            {{- include "opforge.secret" (list . "MLFLOW_FLASK_SERVER_SECRET_KEY" "mlflow_secret_key") | nindent 12 }}
            - {name: MLFLOW_AUTH_ADMIN_USERNAME, value: {{ quote .Values.mlflow.username }}}
            - name: MLFLOW_BACKEND_STORE_URI
              {{- if .Values.postgres.bundled }}
              value: postgresql+psycopg2://mlflow@{{ .Release.Name }}-postgres/mlflow
              {{- else }}
              value: {{ required "postgres.uri is required unless postgres.bundled" .Values.postgres.uri | quote }}
              {{- end }}
{{- end }}
