{{- if and .Values.mlflow.bundled .Values.postgres.bundled }}
{{ include "opforge.store" (dict "root" . "part" "postgres" "port" 5432 "user" 999 "values" .Values.postgres) }}
          readinessProbe: {exec: {command: [pg_isready, -h, 127.0.0.1, -U, mlflow]}}
          env:
            {{- include "opforge.secret" (list . "POSTGRES_PASSWORD" "postgres_password") | nindent 12 }}
            - {name: POSTGRES_USER, value: mlflow}
            - {name: PGDATA, value: /data/postgres}
{{- end }}
